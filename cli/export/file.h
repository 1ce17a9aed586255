/*
 * file.h
 *	  An output file that gets its name only once it is whole.
 */
#ifndef FURROW_CLI_FILE_H
#define FURROW_CLI_FILE_H

#include "shared/checksum.h"

#define PARTIAL_SUFFIX ".partial"
#define DIGITS "0123456789"

typedef struct File
{
	int fd;
	const char *label; /* for messages */
	char *path;
	char *partial_path; /* NULL for a pipe or a device, which we just write to */
	int64 size;
	Checksum *checksum; /* if the caller sets it, file_close() fills in sha256 */
	char *sha256;
} File;

extern File *file_stdout(void);
extern File *file_create(const char *path);
extern File *file_create_alone(const char *path);
extern void file_create_folders(const char *path);
extern void file_write(File *file, const char *data, size_t length);
extern void file_close(File *file);
extern void file_publish(File *file);
extern void file_sync_folder(const char *path);
extern char *file_stamp(void);
extern const char *file_skip_stamp(const char *text);

#endif /* FURROW_CLI_FILE_H */

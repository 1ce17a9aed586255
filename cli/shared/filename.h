/*
 * filename.h
 *	  What the name of an output says about its contents.
 */
#ifndef FURROW_CLI_FILENAME_H
#define FURROW_CLI_FILENAME_H

extern bool filename_is_folder(const char *path);
extern bool filename_has_suffix(const char *path, const char *suffix);
extern const char *filename_compression(const char *path);
extern void filename_check_format(const char *path, bool is_compression_given);

#endif /* FURROW_CLI_FILENAME_H */

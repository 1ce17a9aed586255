/*
 * folder.h
 *	  An export as a folder: a file for each piece, and a manifest.
 */
#ifndef FURROW_CLI_FOLDER_H
#define FURROW_CLI_FOLDER_H

#include "export/file.h"
#include "export/split.h"

extern void folder_open(void);
extern File *folder_create_part(int number);
extern void folder_finish(const Split *split, const char *consistency, File **parts);

#endif /* FURROW_CLI_FOLDER_H */

/*
 * verify.h
 *	  Holds the folder's files to its manifest.
 */
#ifndef FURROW_CLI_VERIFY_H
#define FURROW_CLI_VERIFY_H

extern void verify_sizes(void);
extern void verify_files(void);

#endif /* FURROW_CLI_VERIFY_H */

/*
 * progress.h
 *	  Rows, rate and time left, on a terminal.  Any thread may add.
 */
#ifndef FURROW_CLI_PROGRESS_H
#define FURROW_CLI_PROGRESS_H

extern void progress_start(int pieces, int64 expected_rows);
extern void progress_add_rows(int64 rows);
extern void progress_add_piece(void);
extern void progress_show(void);
extern char *progress_summary(void);

#endif /* FURROW_CLI_PROGRESS_H */

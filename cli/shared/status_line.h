/*
 * status_line.h
 *	  Rows, rate and time left, on a terminal.  Any thread may add.
 */
#ifndef FURROW_CLI_STATUS_LINE_H
#define FURROW_CLI_STATUS_LINE_H

extern void status_line_start(int pieces, int64 expected_rows);
extern void status_line_add_rows(int64 rows);
extern void status_line_add_piece(void);
extern void status_line_show(void);
extern char *status_line_summary(void);

#endif /* FURROW_CLI_STATUS_LINE_H */

/*
 * commands.h
 *	  The tool's commands.  Each returns only if it succeeded.
 */
#ifndef FURROW_CLI_COMMANDS_H
#define FURROW_CLI_COMMANDS_H

extern void tablets_command(void);
extern void export_command(void);
extern void import_command(void);
extern void run_command(void);
extern void convert_command(void);
extern void place_command(void);
extern void alter_command(void);
extern void check_command(void);
extern void compare_command(void);

#endif /* FURROW_CLI_COMMANDS_H */

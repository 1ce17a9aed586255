/*
 * statement.h
 *	  The user's SQL, with its placeholders :lo and :hi.
 */
#ifndef FURROW_CLI_STATEMENT_H
#define FURROW_CLI_STATEMENT_H

typedef struct Statement Statement;

extern Statement *statement_parse(const char *text);
extern Statement *statement_from_options(void);
extern char *statement_for_slice(const Statement *statement, int start, int end);
extern char *statement_canonical(const Statement *statement);
extern bool statement_has_word(const Statement *statement, const char *word);
extern char *statement_enclose_condition(const char *condition);

#endif /* FURROW_CLI_STATEMENT_H */

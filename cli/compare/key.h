/*
 * key.h
 *	  A row's key on the client: its order, and how it prints.
 */
#ifndef FURROW_CLI_KEY_H
#define FURROW_CLI_KEY_H

#include "compare/sides.h"
#include "lib/stringinfo.h"

/* For each column, a byte that says whether it is null, its text, and a zero byte. */
typedef StringInfoData Key;

extern void key_read(Key *key, const Comparison *comparison, const PGresult *row);
extern void key_copy(Key *to, const Key *from);
extern int key_compare(const Comparison *comparison, const Key *a, const Key *b);
extern void key_print(const char *word, const Key *key);

#endif /* FURROW_CLI_KEY_H */

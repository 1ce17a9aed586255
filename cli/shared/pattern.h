/*
 * pattern.h
 *	  Names with the wildcards * and ?.
 */
#ifndef FURROW_CLI_PATTERN_H
#define FURROW_CLI_PATTERN_H

/* Both are patterns for LIKE. */
typedef struct Pattern
{
	char *schema; /* NULL if the name has no dot */
	char *name;
} Pattern;

extern bool pattern_has_wildcard(const char *text);
extern Pattern pattern_parse(const char *text);

#endif /* FURROW_CLI_PATTERN_H */

/*
 * json.h
 *	  Writes text as JSON.
 */
#ifndef FURROW_CLI_JSON_H
#define FURROW_CLI_JSON_H

#include "lib/stringinfo.h"

extern char *json_string(const char *text);
extern void json_append_member(StringInfo json, const char *before, const char *name,
							   const char *value);

#endif /* FURROW_CLI_JSON_H */

/*
 * manifest_format.h
 *	  What export and import agree on about a folder's manifest.
 */
#ifndef FURROW_CLI_MANIFEST_FORMAT_H
#define FURROW_CLI_MANIFEST_FORMAT_H

#define MANIFEST "manifest.json"

/*
 * The versions.  The first describes one table or query.  The second has a list
 * of "tables", which a program that knows only the first must not take for one.
 */
#define MANIFEST_OF_ONE 1
#define MANIFEST_OF_SEVERAL 2

#endif /* FURROW_CLI_MANIFEST_FORMAT_H */

/*
 * xlocale.h
 *	  Stands in for a header that glibc no longer has.
 *
 * conda-forge builds PostgreSQL against an older glibc, so its headers ask for
 * this one.  The compiler looks here only after the system's own folders.
 */
#include <locale.h>

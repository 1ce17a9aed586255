/*
 * early_calls.h
 *	  Decides which functions may be called early, and on which types.
 */
#ifndef FURROW_PREFETCH_EARLY_CALLS_H
#define FURROW_PREFETCH_EARLY_CALLS_H

#include "nodes/pg_list.h"

extern bool early_type_is_scalar(Oid type);
extern bool early_order_is_plain(Oid type);
extern bool early_type_is_plain(Oid type);
extern bool early_arguments_are_plain(const List *arguments, Oid collation);
extern bool early_call_is_safe(Oid function, const List *arguments, Oid collation, bool by_name);

#endif /* FURROW_PREFETCH_EARLY_CALLS_H */

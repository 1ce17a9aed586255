/*
 * tap.h
 *	  Attaches state of ours to one index scan.
 *
 * An index scan reaches its table through scan->xs_heapfetch, by way of the
 * access method of the relation named there.  A tap is a struct in that place
 * which names a dummy relation, whose three fetch callbacks are ours.  So it
 * sees each of the scan's table fetches, and is told of rescans, restores and
 * the end.  A bitmap index scan has no xs_heapfetch, and a tap on it is told of
 * just those last.
 *
 * Only an index method that leaves xs_heapfetch to the server can have a tap.
 * See index_method_is_known().
 */
#ifndef FURROW_PREFETCH_TAP_H
#define FURROW_PREFETCH_TAP_H

#include "access/relscan.h"
#include "access/tableam.h"

/* The scan's tap if it names this dummy relation, and otherwise NULL. */
static inline void *
tap_of(IndexScanDesc scan, const RelationData *dummy)
{
	return scan->xs_heapfetch != NULL && scan->xs_heapfetch->rel == dummy ? scan->xs_heapfetch
																		  : NULL;
}

#endif /* FURROW_PREFETCH_TAP_H */

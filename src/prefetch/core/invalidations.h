/*
 * invalidations.h
 *	  Tells whether what has been found out about some relations may be out of date.
 */
#ifndef FURROW_PREFETCH_INVALIDATIONS_H
#define FURROW_PREFETCH_INVALIDATIONS_H

extern void invalidations_watch(Oid relid);
extern uint64 invalidations_seen(void);

#endif /* FURROW_PREFETCH_INVALIDATIONS_H */

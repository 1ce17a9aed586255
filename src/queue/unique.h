/*
 * unique.h
 *	  Finds the unfinished job that has a unique key.
 */
#ifndef FURROW_QUEUE_UNIQUE_H
#define FURROW_QUEUE_UNIQUE_H

#include "queue/writer.h"

extern List *unique_arbiters(Writer *writer);
extern bool unique_find_holder(Writer *writer, List *arbiters, int64 *id);

#endif /* FURROW_QUEUE_UNIQUE_H */

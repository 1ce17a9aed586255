/*
 * steps.h
 *	  Takes a conversion from its start to the swap.
 */
#ifndef FURROW_CLI_STEPS_H
#define FURROW_CLI_STEPS_H

#include "convert/conversion.h"

extern void steps_begin(Db *db, Conversion *conversion);
extern bool steps_reach_swap(Conversion *conversion);

#endif /* FURROW_CLI_STEPS_H */

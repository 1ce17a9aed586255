/*
 * homecoming.h
 *	  Ends the move of a tablet that comes back to the coordinator.
 */
#ifndef FURROW_CLI_HOMECOMING_H
#define FURROW_CLI_HOMECOMING_H

#include "place/transfer.h"

extern bool homecoming_finish(Move *move);

#endif /* FURROW_CLI_HOMECOMING_H */

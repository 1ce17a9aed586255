/*
 * trial.h
 *	  Tells whether a session has asked for the library, on a server that does not preload it.
 */
#ifndef FURROW_TRIAL_H
#define FURROW_TRIAL_H

#include "nodes/nodes.h"

extern bool trial_is_configured(void);
extern bool trial_is_asked_by(const Node *statement);
extern bool trial_is_being_asked(void);

#endif /* FURROW_TRIAL_H */

/*
 * early_input.h
 *	  Decides whether the whole input of a ModifyTable is to be run early.
 */
#ifndef FURROW_PREFETCH_EARLY_INPUT_H
#define FURROW_PREFETCH_EARLY_INPUT_H

#include "nodes/execnodes.h"

extern bool early_input_is_needed(ModifyTableState *node, PlanState *root);

#endif /* FURROW_PREFETCH_EARLY_INPUT_H */

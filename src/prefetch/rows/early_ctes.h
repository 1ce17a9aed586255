/*
 * early_ctes.h
 *	  Lets one of a CTE's scans run the CTE's plan early.
 */
#ifndef FURROW_PREFETCH_EARLY_CTES_H
#define FURROW_PREFETCH_EARLY_CTES_H

#include "prefetch/rows/raw_rows.h"

extern RawRow early_cte_fetch(const Driver *driver, bool *ended);

#endif /* FURROW_PREFETCH_EARLY_CTES_H */

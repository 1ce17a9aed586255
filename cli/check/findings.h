/*
 * findings.h
 *	  All that check has found out, and its two printed forms.
 */
#ifndef FURROW_CLI_FINDINGS_H
#define FURROW_CLI_FINDINGS_H

#include "check/gain.h"
#include "check/indexes.h"
#include "check/library.h"
#include "check/nodes.h"
#include "check/settings.h"

typedef struct Findings
{
	const char *server_version;
	const char *database; /* quoted */
	bool is_standby;
	Library library;
	Settings settings;
	SuspectIndexes indexes;
	NodeFindings nodes;
	Gain gain;
	int broken; /* how many of the above are */
} Findings;

extern void findings_print_text(const Findings *findings);
extern void findings_print_json(const Findings *findings);

#endif /* FURROW_CLI_FINDINGS_H */

/*
 * settings.c
 *	  Defines the settings, and warns of those that can have no effect.
 */
#include "postgres.h"

#include "access/parallel.h"
#include "common/stats.h"
#include "convoy/convoy.h"
#include "index/index.h"
#include "miscadmin.h"
#include "prefetch/prefetch.h"
#include "queue/queue.h"
#include "readahead/governor.h"
#include "settings.h"
#include "trial.h"
#include "utils/guc.h"

/*
 * A hidden setting, by which parallel workers learn that their session has asked for the
 * library.
 */
#define TRIAL_SETTING "furrow.loaded_for_session"

static bool preloaded;
static bool trial;
static void (*on_trial)(void);

/* As an override, this outlasts a rollback and RESET ALL, like the library itself. */
void
settings_start_trial(void)
{
	SetConfigOption(TRIAL_SETTING, "on", PGC_SUSET, PGC_S_OVERRIDE);
}

static void
assign_trial(bool value, void *extra)
{
	if (value)
		on_trial();
}

/* A parallel worker only inherits the setting, perhaps before it learns of a trial. */
static inline bool
is_switched_on_by_user(bool value, GucSource source)
{
	return value && source >= PGC_S_INTERACTIVE && !IsParallelWorker();
}

/* Tells a user who switches on a feature that cannot work. */
static bool
check_preloaded(bool *value, void **extra, GucSource source)
{
	if (!preloaded && is_switched_on_by_user(*value, source))
		ereport(WARNING, (errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
						  errmsg("this setting has no effect because pg_furrow is not preloaded"),
						  errhint(PRELOAD_HINT)));
	return true;
}

static bool
check_following(bool *value, void **extra, GucSource source)
{
	if (!preloaded && !trial && is_switched_on_by_user(*value, source))
		ereport(WARNING, (errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
						  errmsg("this setting has no effect because pg_furrow is not preloaded"),
						  errhint("Run LOAD 'pg_furrow' for this session, or add pg_furrow to "
								  "\"shared_preload_libraries\" and restart the server.")));
	return true;
}

/*
 * Only we may give a hidden setting its value: workers write into the segment that one of them
 * names.  The context PGC_INTERNAL would say so, but such settings do not reach workers.
 */
static bool
check_hidden(GucSource source)
{
	if (source == PGC_S_DEFAULT || source == PGC_S_OVERRIDE)
		return true;
	GUC_check_errcode(ERRCODE_CANT_CHANGE_RUNTIME_PARAM);
	GUC_check_errdetail("Only pg_furrow itself changes this setting.");
	return false;
}

static bool
check_trial(bool *value, void **extra, GucSource source)
{
	return check_hidden(source);
}

static bool
check_mailbox(int *value, void **extra, GucSource source)
{
	return check_hidden(source);
}

static void
define_hidden_settings(void)
{
	int hidden = GUC_NO_SHOW_ALL | GUC_NO_RESET_ALL | GUC_NOT_IN_SAMPLE | GUC_DISALLOW_IN_FILE;

	DefineCustomBoolVariable(TRIAL_SETTING,
							 "Shows that this session has loaded pg_furrow for itself.", NULL,
							 &trial, false, PGC_SUSET, hidden, check_trial, assign_trial, NULL);
	DefineCustomIntVariable(PREFETCH_MAILBOX_SETTING,
							"Shows where parallel workers report to EXPLAIN.", NULL,
							&prefetch_mailbox_handle, 0, INT_MIN, INT_MAX, PGC_SUSET, hidden,
							check_mailbox, NULL, NULL);
}

static void
define_visible_settings(void)
{
	DefineCustomBoolVariable("furrow.prefetch",
							 "Lets scans, joins, large values and writes be read ahead.", NULL,
							 &prefetch_enabled, true, PGC_USERSET, 0, check_following, NULL, NULL);
	DefineCustomIntVariable("furrow.prefetch_depth",
							"Sets how many blocks one scan may read ahead.",
							"0 turns prefetching off.", &prefetch_depth, PREFETCH_DEFAULT_DEPTH, 0,
							PREFETCH_MAX_DEPTH, PGC_USERSET, 0, NULL, NULL, NULL);
	DefineCustomIntVariable(
		"furrow.max_prefetch_reads",
		"Sets how many reads ahead the server may have in flight on one tablespace.",
		"Below this, pg_furrow finds how many the device can use.", &governor_max_depth,
		GOVERNOR_DEFAULT_MAX_DEPTH, 1, GOVERNOR_MAX_DEPTH, PGC_SIGHUP, 0, NULL, NULL, NULL);
	DefineCustomBoolVariable("furrow.debug_force_prefetch",
							 "Makes scans prefetch at full depth from their first row.",
							 "This is meant for testing.", &prefetch_forced, false, PGC_USERSET,
							 GUC_NOT_IN_SAMPLE, check_following, NULL, NULL);
	DefineCustomBoolVariable("furrow.convoy", "Lets sequential scans of a table share one pass.",
							 NULL, &convoy_enabled, true, PGC_USERSET, 0, check_preloaded, NULL,
							 NULL);
	DefineCustomRealVariable("furrow.convoy_wait_fraction",
							 "Sets how much of its running time a scan may wait for others.",
							 "0 turns waiting off.", &convoy_wait_fraction,
							 CONVOY_DEFAULT_WAIT_FRACTION, 0, CONVOY_MAX_WAIT_FRACTION, PGC_USERSET,
							 0, NULL, NULL, NULL);
	DefineCustomIntVariable("furrow.index_cache_size",
							"Sets how much of the indexes' directories a backend may keep.", NULL,
							&index_cache_kb, INDEX_DEFAULT_CACHE_KB, 0, MAX_KILOBYTES, PGC_USERSET,
							GUC_UNIT_KB, NULL, NULL, NULL);
	if (preloaded)
		DefineCustomIntVariable("furrow.queue_marks",
								"Sets how many slices of job queues the server keeps marks for.",
								NULL, &queue_marks, QUEUE_DEFAULT_MARKS, 1, QUEUE_MAX_MARKS,
								PGC_POSTMASTER, 0, NULL, NULL, NULL);
	MarkGUCPrefixReserved("furrow");
}

/*
 * For _PG_init().  "begin_trial" is called, perhaps at once, when the session asks for the
 * library.
 */
void
settings_define(void (*begin_trial)(void))
{
	on_trial = begin_trial;
	preloaded = process_shared_preload_libraries_in_progress;
	define_hidden_settings();

	/* This comes first, or a setting that was made before LOAD would be said to have no effect. */
	if (!preloaded && !IsParallelWorker() && (trial_is_configured() || trial_is_being_asked()))
		settings_start_trial();
	define_visible_settings();
}

/*
 * options.c
 *	  A queue's format version and options, which are the arguments of its trigger.
 *
 * The arguments are in the order of QueueOptions.  Durations are plain numbers,
 * so that no setting of a session can change how they are read.
 */
#include "postgres.h"

#include <limits.h>

#include "queue/options.h"
#include "utils/builtins.h"

/* A trigger's argument as a number from 0 to "max", or else -1. */
static int64
number_argument(const Trigger *trigger, int n, int64 max)
{
	char *end;
	int64 value = strtoi64(trigger->tgargs[n], &end, 10);

	return end != trigger->tgargs[n] && *end == '\0' && value >= 0 && value <= max ? value : -1;
}

static bool
parse_arguments(QueueOptions *options, const Trigger *trigger)
{
	if (trigger->tgnargs != (options->format == 1 ? 4 : 8))
		return false;

	options->slices = (int) number_argument(trigger, 1, QUEUE_MAX_SLICES);
	options->max_attempts = (int) number_argument(trigger, 2, INT_MAX);
	if (options->slices < 1 || options->max_attempts < 1 ||
		!parse_bool(trigger->tgargs[3], &options->notify))
		return false;
	if (options->format == 1)
		return true;

	options->retry_delay = number_argument(trigger, 5, QUEUE_MAX_DURATION);
	options->max_retry_delay = number_argument(trigger, 6, QUEUE_MAX_DURATION);
	options->history = number_argument(trigger, 7, QUEUE_MAX_DURATION);
	return parse_bool(trigger->tgargs[4], &options->ordered) && options->retry_delay >= 0 &&
		   options->max_retry_delay >= 0 && options->history >= 0;
}

/*
 * Fills in *options from the arguments of the queue's trigger, which must have at
 * least one.  Returns NULL, or a sentence that says what is wrong with them.
 */
const char *
options_parse(QueueOptions *options, const Trigger *trigger)
{
	*options = QUEUE_DEFAULT_OPTIONS;
	options->format = (int) number_argument(trigger, 0, QUEUE_FORMAT);
	if (options->format < 1)
		return psprintf("It has format version %s, and this library knows only versions 1 to %d.",
						trigger->tgargs[0], QUEUE_FORMAT);
	return parse_arguments(options, trigger) ? NULL : "The arguments of its trigger are not valid.";
}

/* The list of arguments for CREATE TRIGGER. */
char *
options_print(const QueueOptions *options)
{
	char *common = psprintf("%d, %d, %d, '%s'", options->format, options->slices,
							options->max_attempts, options->notify ? "on" : "off");

	if (options->format == 1)
		return common;
	return psprintf("%s, '%s', '%lld', '%lld', '%lld'", common, options->ordered ? "on" : "off",
					(long long) options->retry_delay, (long long) options->max_retry_delay,
					(long long) options->history);
}

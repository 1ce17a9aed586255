/*
 * print_text.c
 *	  The findings of check, for people.
 */
#include "postgres_fe.h"

#include "check/findings.h"

/* Below this gain, the disk is not worth reading ahead on. */
#define LEAST_GAIN 1.25

#define BROKEN(is_broken) ((is_broken) ? "BROKEN: " : "")

/* A name may hold control characters, which must neither start a line nor steer a terminal. */
static void
print_line(const char *title, const char *text)
{
	printf("%-11s", title);
	for (; *text != '\0'; text++)
	{
		if ((unsigned char) *text < ' ' || *text == '\x7f')
			printf("\\x%02x", *text);
		else
			putchar(*text);
	}
	putchar('\n');
}

static const char *
plural(int count)
{
	return count == 1 ? "" : "s";
}

static void
print_library(const Library *library)
{
	static const char *const preloads[] = {
		[PRELOAD_NONE] = "not preloaded",
		[PRELOAD_SESSION] = "preloaded for sessions like this one, but not for the server",
		[PRELOAD_SERVER] = "preloaded for the whole server",
	};

	print_line("Files", library->files_version != NULL
							? psprintf("%s is installed", library->files_version)
							: "not installed");
	print_line("Library", library->version != NULL
							  ? psprintf("%s, %s", library->version, preloads[library->preload])
							  : preloads[library->preload]);
	print_line("Extension", library->extension_version != NULL
								? psprintf("%s in this database", library->extension_version)
								: "not created in this database, which prefetch does not need");
	for (int i = 0; i < library->nadvice; i++)
		print_line(i == 0 ? "Advice" : "",
				   psprintf("%s%s", BROKEN(library->advice[i].is_broken), library->advice[i].text));
}

static const char *
place_of(const Setting *setting)
{
	if (setting->tablespace != NULL)
		return psprintf("tablespace %s", setting->tablespace);
	if (setting->role != NULL && setting->database != NULL)
		return psprintf("role %s in database %s", setting->role, setting->database);
	if (setting->role != NULL)
		return psprintf("role %s", setting->role);
	if (setting->database != NULL)
		return psprintf("database %s", setting->database);
	return setting->is_from_client ? "this connection" : "the server";
}

static void
print_settings(const Settings *settings)
{
	if (settings->count == 0)
		print_line("Settings", "none switches anything off");
	for (int i = 0; i < settings->count; i++)
	{
		const Setting *setting = &settings->items[i];

		print_line(i == 0 ? "Settings" : "",
				   psprintf("%s = %s for %s: %s", setting->name, setting->value, place_of(setting),
							setting->effect));
	}
}

static void
print_indexes(const SuspectIndexes *indexes)
{
	if (indexes->count == 0)
		print_line("Indexes", "none needs rebuilding");
	for (int i = 0; i < indexes->count; i++)
	{
		const SuspectIndex *index = &indexes->items[i];

		print_line(i == 0 ? "Indexes" : "",
				   psprintf("%s%s: %s", BROKEN(index->is_broken), index->name, index->advice));
	}
}

static void
print_nodes(const NodeFindings *nodes)
{
	if (nodes->count == 0 && nodes->ntables > 0)
		print_line("Nodes", psprintf("none differs from the coordinator, in %d placed table%s",
									 nodes->ntables, plural(nodes->ntables)));
	for (int i = 0; i < nodes->count; i++)
	{
		const NodeFinding *finding = &nodes->items[i];

		print_line(i == 0 ? "Nodes" : "",
				   psprintf("%s%s: %s", BROKEN(finding->is_broken),
							finding->server != NULL
								? psprintf("%s on server \"%s\"", finding->table, finding->server)
								: finding->table,
							finding->text));
	}
}

static const char *
verdict_on(const Gain *gain)
{
	switch (gain->outcome)
	{
		case GAIN_SKIPPED:
			break;
		case GAIN_MEASURED:
			if (gain->factor < LEAST_GAIN && !gain->is_lower_bound)
				return "little or none: several reads at a time were hardly faster than one";
			return psprintf("%s %.*f times as fast, for queries that wait for scattered reads",
							gain->is_lower_bound ? "at least" : "about", gain->factor < 10 ? 1 : 0,
							gain->factor);
		case GAIN_CACHED:
			return "not measured, because the data was cached. "
				   "Prefetch gains nothing on cached data.";
		case GAIN_TOO_SMALL:
			return gain->sample.ntables == 0
					   ? "not measured, because there is no table with rows that can be read"
					   : "not measured, because the tables that can be read are too small";
		case GAIN_TOO_FEW_READS:
			return "not measured, because too few reads finished in time. Raise --duration.";
		case GAIN_NO_CONNECTIONS:
			return "not measured, because there was no second connection to spare";
	}
	return "not measured";
}

static void
print_sample(const Sample *sample)
{
	int others = sample->ntables - 1;

	if (sample->ntables > 0)
		print_line("", psprintf("Tables: %s%s, %.1f MB in tablespace %s", sample->tables[0].name,
								others > 0 ? psprintf(" and %d more", others) : "",
								(double) sample->bytes / (1024 * 1024), sample->tablespace));
	if (sample->passed_over > 0)
		print_line("", psprintf("Left out: %d table%s, for privileges, row security, a lock or an "
								"index named above",
								sample->passed_over, plural(sample->passed_over)));
}

static void
print_gain(const Gain *gain)
{
	const Timing *single = &gain->single;
	const Timing *several = &gain->several;

	print_line("Gain", verdict_on(gain));
	print_sample(&gain->sample);
	if (single->reads > 0)
		print_line("", psprintf("Not cached: %d of %d block%s", single->waits, single->reads,
								plural(single->reads)));
	if (gain->outcome != GAIN_MEASURED)
		return;

	print_line("", psprintf("One at a time: %.0f reads a second, %.2f ms each", 1 / single->latency,
							single->latency * 1000));
	print_line("", psprintf("%d at a time: %.0f reads a second%s", several->connections, gain->rate,
							gain->is_lower_bound ? ", and the disk may take more" : ""));
}

void
findings_print_text(const Findings *findings)
{
	print_line("Server", psprintf("PostgreSQL %s%s, database %s", findings->server_version,
								  findings->is_standby ? ", a standby" : "", findings->database));
	print_library(&findings->library);
	print_settings(&findings->settings);
	print_indexes(&findings->indexes);
	print_nodes(&findings->nodes);
	print_gain(&findings->gain);
}

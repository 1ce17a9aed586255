/*
 * print_json.c
 *	  The findings of check, for programs.
 *
 * docs/reference.md promises these members.  Each is always there, and null
 * where it has no value.
 */
#include "postgres_fe.h"

#include "check/findings.h"
#include "shared/json.h"

static const char *
json_bool(bool value)
{
	return value ? "true" : "false";
}

static const char *
json_number(bool is_known, int decimals, double value)
{
	return is_known ? psprintf("%.*f", decimals, value) : "null";
}

/* What comes before an element of a list that has a line for each. */
static const char *
before_element(int number)
{
	return number > 0 ? ",\n    " : "\n    ";
}

static void
end_list(int count)
{
	printf("%s],\n", count > 0 ? "\n  " : "");
}

static void
print_library(const Library *library)
{
	static const char *const preloads[] = {
		[PRELOAD_NONE] = "none", [PRELOAD_SESSION] = "session", [PRELOAD_SERVER] = "server"};

	printf("  \"preload\": \"%s\",\n", preloads[library->preload]);
	printf("  \"versions\": {\"files\": %s, \"library\": %s, \"extension\": %s},\n",
		   json_string(library->files_version), json_string(library->version),
		   json_string(library->extension_version));
	printf("  \"advice\": [");
	for (int i = 0; i < library->nadvice; i++)
	{
		const Advice *advice = &library->advice[i];

		printf("%s{\"code\": \"%s\", \"broken\": %s, \"text\": %s}", before_element(i),
			   advice->code, json_bool(advice->is_broken), json_string(advice->text));
	}
	end_list(library->nadvice);
}

static void
print_settings(const Settings *settings)
{
	printf("  \"settings\": [");
	for (int i = 0; i < settings->count; i++)
	{
		const Setting *setting = &settings->items[i];

		printf("%s{\"name\": \"%s\", \"value\": %s, \"role\": %s, \"database\": %s, "
			   "\"tablespace\": %s, \"from_client\": %s, \"text\": %s}",
			   before_element(i), setting->name, json_string(setting->value),
			   json_string(setting->role), json_string(setting->database),
			   json_string(setting->tablespace), json_bool(setting->is_from_client),
			   json_string(setting->effect));
	}
	end_list(settings->count);
}

static void
print_indexes(const SuspectIndexes *indexes)
{
	printf("  \"indexes\": [");
	for (int i = 0; i < indexes->count; i++)
	{
		const SuspectIndex *index = &indexes->items[i];

		printf("%s{\"name\": %s, \"action\": \"%s\", \"broken\": %s, \"text\": %s}",
			   before_element(i), json_string(index->name), index->action,
			   json_bool(index->is_broken), json_string(index->advice));
	}
	end_list(indexes->count);
}

static void
print_nodes(const NodeFindings *nodes)
{
	printf("  \"nodes\": [");
	for (int i = 0; i < nodes->count; i++)
	{
		const NodeFinding *finding = &nodes->items[i];

		printf("%s{\"table\": %s, \"server\": %s, \"code\": \"%s\", \"broken\": %s, \"text\": %s}",
			   before_element(i), json_string(finding->table), json_string(finding->server),
			   finding->code, json_bool(finding->is_broken), json_string(finding->text));
	}
	end_list(nodes->count);
}

static void
print_gain(const Gain *gain)
{
	static const char *const outcomes[] = {
		[GAIN_SKIPPED] = "skipped",
		[GAIN_MEASURED] = "measured",
		[GAIN_CACHED] = "cached",
		[GAIN_TOO_SMALL] = "too_small",
		[GAIN_TOO_FEW_READS] = "too_few_reads",
		[GAIN_NO_CONNECTIONS] = "no_connections",
	};
	bool is_measured = gain->outcome == GAIN_MEASURED;

	printf("  \"gain\": {\n    \"outcome\": \"%s\",\n", outcomes[gain->outcome]);
	printf("    \"factor\": %s,\n    \"at_least\": %s,\n",
		   json_number(is_measured, 1, gain->factor), json_bool(gain->is_lower_bound));
	printf("    \"tables\": [");
	for (int t = 0; t < gain->sample.ntables; t++)
		printf("%s%s", t > 0 ? ", " : "", json_string(gain->sample.tables[t].name));
	printf("],\n    \"tablespace\": %s,\n    \"tables_left_out\": %d,\n",
		   json_string(gain->sample.tablespace), gain->sample.passed_over);
	printf("    \"single\": {\"reads\": %d, \"uncached\": %d, \"latency_ms\": %s},\n",
		   gain->single.reads, gain->single.waits,
		   json_number(is_measured, 3, gain->single.latency * 1000));
	printf("    \"several\": {\"reads\": %d, \"uncached\": %d, \"connections\": %d, "
		   "\"reads_per_second\": %s}\n  }\n",
		   gain->several.reads, gain->several.waits, gain->several.connections,
		   json_number(is_measured, 0, gain->rate));
}

void
findings_print_json(const Findings *findings)
{
	printf("{\n  \"broken\": %d,\n", findings->broken);
	printf("  \"server\": {\"version\": %s, \"database\": %s, \"standby\": %s},\n",
		   json_string(findings->server_version), json_string(findings->database),
		   json_bool(findings->is_standby));
	print_library(&findings->library);
	print_settings(&findings->settings);
	print_indexes(&findings->indexes);
	print_nodes(&findings->nodes);
	print_gain(&findings->gain);
	printf("}\n");
}

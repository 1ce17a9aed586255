/*
 * order.c
 *	  The order in which foreign keys let the tables be loaded.
 *
 * Tables get levels, and a level begins when the one below has committed.  For
 * tables that refer to themselves or to each other, no order of files would do.
 * They form a cycle, which is loaded by one statement: PostgreSQL checks a
 * foreign key at the end of the statement, even if it is not deferrable.
 */
#include "postgres_fe.h"

#include "import/order.h"
#include "lib/stringinfo.h"

/* Both are positions in the list of targets. */
typedef struct Reference
{
	int from;
	int to;
} Reference;

typedef struct Graph
{
	Reference *references;
	int count;
} Graph;

/*
 * A key to a partitioned table is listed once more for each partition, which may be a
 * target too.
 */
static Graph
read_references(Db *db, const Target *targets, int count)
{
	StringInfoData oids;

	initStringInfo(&oids);
	for (int i = 0; i < count; i++)
		appendStringInfo(&oids, ",%s", targets[i].table->oid);

	PGresult *keys = db_rows(
		db,
		"WITH member AS (SELECT n - 1 AS n, id FROM unnest($1::oid[]) WITH ORDINALITY t (root, n),"
		"    LATERAL (SELECT root UNION SELECT relid FROM pg_partition_tree(root)) m (id)) "
		"SELECT DISTINCT a.n AS child, b.n AS parent FROM pg_constraint k, member a, member b,"
		"    LATERAL (SELECT conrelid UNION SELECT relid FROM pg_partition_tree(conrelid)) c (id) "
		"WHERE contype = 'f' AND a.id = c.id AND b.id = confrelid",
		PARAMS(psprintf("{%s}", oids.data + 1)));
	Graph graph = {pg_malloc(sizeof(Reference) * PQntuples(keys)), PQntuples(keys)};

	for (int i = 0; i < graph.count; i++)
		graph.references[i] =
			(Reference){(int) cell_number(keys, i, "child"), (int) cell_number(keys, i, "parent")};
	PQclear(keys);
	return graph;
}

/* Marks the tables that "start" leads to over one reference or more, or that lead to it. */
static bool *
find_reached(Graph graph, int ntables, int start, bool backward)
{
	bool *is_reached = pg_malloc0(ntables);

	for (bool has_grown = true; has_grown;)
	{
		has_grown = false;
		for (int i = 0; i < graph.count; i++)
		{
			int near = backward ? graph.references[i].to : graph.references[i].from;
			int far = backward ? graph.references[i].from : graph.references[i].to;

			if ((near == start || is_reached[near]) && !is_reached[far])
				is_reached[far] = has_grown = true;
		}
	}
	return is_reached;
}

static void
find_cycles(Graph graph, Target *targets, int count)
{
	for (int i = 0; i < count; i++)
	{
		if (targets[i].cycle != NULL)
			continue;

		bool *is_above = find_reached(graph, count, i, false);
		bool *is_below = find_reached(graph, count, i, true);

		for (int j = 0; j < count; j++)
		{
			if (is_above[j] && is_below[j])
				targets[j].cycle = &targets[i];
		}
		free(is_above);
		free(is_below);
	}
}

/* Sets each target's level and cycle, and returns the number of levels. */
int
order_targets(Db *db, Target *targets, int count)
{
	Graph graph = read_references(db, targets, count);
	int highest = 0;

	find_cycles(graph, targets, count);
	for (bool has_risen = true; has_risen;)
	{
		has_risen = false;
		for (int i = 0; i < graph.count; i++)
		{
			Target *from = &targets[graph.references[i].from];
			const Target *to = &targets[graph.references[i].to];
			int least = to->level + (from->cycle == NULL || from->cycle != to->cycle);

			if (from->level < least)
			{
				from->level = least;
				highest = Max(highest, least);
				has_risen = true;
			}
		}
	}
	free(graph.references);
	return highest + 1;
}

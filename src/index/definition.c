/*
 * definition.c
 *	  Refuses to make an index that would give wrong results.
 */
#include "postgres.h"

#include "access/xact.h"
#include "catalog/namespace.h"
#include "commands/defrem.h"
#include "index/am.h"
#include "index/types.h"
#include "miscadmin.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"

/*
 * Raises an error if the index's options or types would give wrong results.  It goes
 * by the options in the catalog, which the next build will use, and not by the
 * metapage.
 */
void
definition_check(Relation index, bool unique)
{
	int nkeys = IndexRelationGetNumberOfKeyAttributes(index);
	int nhashed = state_options(index).hash_columns;

	if (nhashed > nkeys)
		ereport(ERROR, (errcode(ERRCODE_INVALID_OBJECT_DEFINITION),
						errmsg("hash_columns is %d, but index \"%s\" has only %d key columns",
							   nhashed, RelationGetRelationName(index), nkeys)));

	/* pg_upgrade brings the index over as it is, and usable.c then objects in our place. */
	if (IsBinaryUpgrade)
		return;

	Objection objection = types_objection(index, nhashed, unique);

	if (objection.message != NULL)
		ereport(ERROR, (errcode(objection.sqlstate), errmsg("%s", objection.message),
						errdetail("This concerns index \"%s\".", RelationGetRelationName(index)),
						errhint("%s", objection.hint)));
}

/*
 * Warns of each column whose type has its own equality but another type's operator
 * class, as citext gets that of text.  It gives right answers, but only to conditions
 * on a cast of it.
 */
static void
warn_of_overridden_equality(Relation index)
{
	for (int i = 0; i < IndexRelationGetNumberOfKeyAttributes(index); i++)
	{
		Oid type = types_overridden_equality(index, i);

		if (OidIsValid(type))
			ereport(WARNING,
					(errmsg("index \"%s\" compares values of type %s as %s",
							RelationGetRelationName(index), format_type_be(type),
							format_type_be(index->rd_opcintype[i])),
					 errdetail("Conditions with the type's own operators cannot use it.")));
	}
}

/*
 * Called from the object access hook for every new relation.  If that is a furrow
 * index, does definition_check().
 *
 * The check in build_index() is not enough.  A partitioned index is never built, nor
 * is one whose file ALTER COLUMN TYPE keeps.  And a concurrent build that fails
 * leaves its index behind.
 */
void
index_check_created(Oid relation)
{
	/* Its catalog rows are not visible yet, so only the relcache knows it. */
	Relation index = RelationIdGetRelation(relation);

	if (!RelationIsValid(index))
		return;
	if ((index->rd_rel->relkind == RELKIND_INDEX ||
		 index->rd_rel->relkind == RELKIND_PARTITIONED_INDEX) &&
		index->rd_rel->relam == get_am_oid("furrow", true))
	{
		/* This completes the relcache entry, as index_create() is about to do itself. */
		CommandCounterIncrement();
		if (index_is_furrow(index))
		{
			definition_check(index, index->rd_index->indisunique);
			warn_of_overridden_equality(index);
		}
	}
	RelationClose(index);
}

/*
 * Called after an ALTER statement has run, with its lock still held.  If it has set
 * the options of a furrow index, does definition_check().  The options take effect
 * only at the next build, and that may be a restore or pg_upgrade, when it is too
 * late to refuse them.
 */
void
index_check_altered(const AlterTableStmt *statement)
{
	bool sets_options = false;
	ListCell *cell;

	foreach(cell, statement->cmds)
		sets_options |= lfirst_node(AlterTableCmd, cell)->subtype == AT_SetRelOptions;

	Oid oid = sets_options ? RangeVarGetRelid(statement->relation, NoLock, true) : InvalidOid;

	if (!OidIsValid(oid) || get_rel_relkind(oid) != RELKIND_INDEX)
		return;
	CommandCounterIncrement();

	Relation index = index_open(oid, AccessShareLock);

	if (index_is_furrow(index))
		definition_check(index, index->rd_index->indisunique);
	index_close(index, AccessShareLock);
}

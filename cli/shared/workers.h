/*
 * workers.h
 *	  Pieces of work, and the threads that take them.
 */
#ifndef FURROW_CLI_WORKERS_H
#define FURROW_CLI_WORKERS_H

#include "shared/node.h"

typedef struct Piece
{
	const Node *node; /* where it runs */
	int start;		  /* the hash codes that it lies within, or the numbers of a key's slices */
	int end;
	char *query; /* NULL if that is the user's statement for those codes */
	int64 rows;	 /* once it is done */
	int lane;	 /* if not 0, pieces with the same number run one after another */
} Piece;

typedef struct Pieces
{
	Piece *items;
	int count;
	int room;
} Pieces;

extern void pieces_add(Pieces *pieces, Piece piece);
extern int pieces_on(const Pieces *pieces, const Node *node);
extern int pieces_count_nodes(const Pieces *pieces);
extern int slice_bound(int slice, int slices);

extern void workers_run(Pieces *pieces, void (*work)(Piece *), void (*watch)(void), double pause);

#endif /* FURROW_CLI_WORKERS_H */

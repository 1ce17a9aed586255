/*
 * copy.c
 *	  Receives the messages of a COPY TO STDOUT with few system calls.
 *
 * The server sends 8 kB at a time.  A client that keeps up is woken for each,
 * which costs both sides more than the bytes do.  So when the last read brought
 * little, we sleep briefly instead of waiting on the socket, and then take all there is.
 */
#include "postgres_fe.h"

#include "shared/copy.h"

/*
 * The sleep has to end before the server fills the socket, which holds about 100 kB.
 * It grows by a step while reads bring less than a good batch, and otherwise halves.
 */
#define GOOD_BATCH (80 * 1024)
#define STEP_MICROSECONDS 25
#define MAX_SLEEP_MICROSECONDS 1000

/* Beyond this, a larger buffer only costs memory. */
#define AMPLE_BATCH (128 * 1024)

/* An error is left for the next PQgetCopyData() to report. */
static void
refill(CopyReader *reader)
{
	PGconn *conn = reader->db->conn;

	if (reader->batch >= GOOD_BATCH)
		reader->sleep /= 2;
	else
		reader->sleep = Min(reader->sleep + STEP_MICROSECONDS, MAX_SLEEP_MICROSECONDS);
	if (reader->batch > 0 && reader->batch < AMPLE_BATCH)
		pg_usleep(reader->sleep);

	/* libpq's buffer starts at 16 kB, and doubles only if a second read finds it full. */
	if (PQconsumeInput(conn) && reader->batch < AMPLE_BATCH)
		(void) PQconsumeInput(conn);
	reader->batch = 0;
}

/* Waits for the next message, which the caller frees.  Returns its length, or -1 after the last. */
int
copy_receive(CopyReader *reader, char **message)
{
	PGconn *conn = reader->db->conn;
	int length = PQgetCopyData(conn, message, true);

	if (length == 0)
	{
		refill(reader);
		length = PQgetCopyData(conn, message, false);
	}
	if (length < -1)
		db_fail(reader->db, NULL);
	reader->batch += Max(length, 0);
	return length;
}

static void
make_room(CopyBlock *block, size_t needed)
{
	if (needed <= block->room - block->length)
		return;
	block->room = Max(2 * block->room, block->length + needed);
	block->data = pg_realloc(block->data, block->room);
}

/* Waits for a message, which only libpq can do safely under TLS.  Returns as copy_receive(). */
static int
await_message(CopyReader *reader, CopyBlock *block)
{
	char *message;
	int length = copy_receive(reader, &message);

	if (length >= 0)
	{
		make_room(block, length);
		memcpy(block->data + block->length, message, length);
		PQfreemem(message);
		block->count++;
	}
	return length;
}

/*
 * Refills the block with more than "enough" bytes, or else with the last messages,
 * and then returns false.  Unlike PQgetCopyData(), PQgetlineAsync() needs no
 * allocation and no second copy for each row.  It gives a message that does not
 * fit in parts, so only a result that leaves room is known to end one.
 */
bool
copy_receive_block(CopyReader *reader, CopyBlock *block, size_t enough)
{
	bool is_whole = true;

	block->length = 0;
	block->count = 0;
	while (block->length <= enough || !is_whole)
	{
		make_room(block, enough);

		int room = (int) Min(block->room - block->length, PG_INT32_MAX);
		int length = PQgetlineAsync(reader->db->conn, block->data + block->length, room);

		is_whole = length < room;
		if (length == 0)
			length = await_message(reader, block);
		else if (length > 0)
		{
			reader->batch += length;
			block->count += is_whole;
		}
		if (length < 0)
			return false;
		block->length += length;
	}
	return true;
}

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

/* The sleep has to end before the server fills the socket, which holds about 100 kB. */
#define SLEEP_MICROSECONDS 150
#define GOOD_BATCH (64 * 1024)

/* Beyond this, a larger buffer only costs memory. */
#define AMPLE_BATCH (128 * 1024)

/* An error is left for the next PQgetCopyData() to report. */
static void
refill(CopyReader *reader)
{
	PGconn *conn = reader->db->conn;

	if (reader->batch > 0 && reader->batch < GOOD_BATCH)
		pg_usleep(SLEEP_MICROSECONDS);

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

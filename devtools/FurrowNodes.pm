# Loaded into each of PostgreSQL's subscription tests by subscription.py.  It
# gives their nodes something to prefetch, and records how much they did.
package FurrowNodes;

use strict;
use warnings;
use PostgreSQL::Test::Cluster;

# Reads several times the pool's size from the catalogs.  A sequential scan
# would only reuse a ring of buffers.
my $evict = q{
	SET furrow.prefetch = off;
	SET enable_seqscan = off;
	SET enable_bitmapscan = off;
	SELECT (SELECT count(prosrc) FROM pg_proc WHERE proname > ''),
		(SELECT count(description) FROM pg_description WHERE objoid > 0),
		(SELECT count(attlen) FROM pg_attribute WHERE attrelid > 0)
	WHERE EXISTS (SELECT FROM pg_subscription);
};

# The rollback keeps the extension out of the test's database.
my $count = q{
	BEGIN;
	CREATE EXTENSION pg_furrow;
	SELECT blocks_requested FROM furrow.prefetch_stats WHERE kind = 'logical apply';
	ROLLBACK;
};

my @nodes;

sub is_running
{
	my ($node) = @_;
	return -e $node->data_dir . '/postmaster.pid';
}

# Returns the output, which is empty if the node refuses.
sub ask
{
	my ($node, $query) = @_;

	# At the end of a test, $? is its exit status.
	local $?;
	my (undef, $output) = $node->psql('postgres', $query);
	return $output;
}

# Replaces a method of the nodes.  The wrapper gets the original as its first argument.
sub wrap
{
	my ($method, $wrapper) = @_;
	my $original = PostgreSQL::Test::Cluster->can($method);

	no strict 'refs';
	no warnings 'redefine';
	*{"PostgreSQL::Test::Cluster::$method"} = sub { $wrapper->($original, @_) };
	return;
}

# init() overrides TEMP_CONFIG on a publisher, with a pool that is too small for prefetch.
sub init
{
	my ($original, $node, @arguments) = @_;
	$original->($node, @arguments);
	$node->append_conf('postgresql.conf', "include '$ENV{TEMP_CONFIG}'");
	push @nodes, $node;
	return;
}

# The tests' tables are tiny, so we push them out of the subscribers' pools before each write.
sub evict_first
{
	my ($original, $node, $database, $statements, @arguments) = @_;
	if ($statements =~ /\b(INSERT INTO|UPDATE|DELETE FROM)\b/i)
	{
		ask($_, $evict) for grep { $_ != $node && is_running($_) } @nodes;
	}
	return $original->($node, $database, $statements, @arguments);
}

# A server's counters end with it, so they are appended to a file before it stops.
sub count_first
{
	my ($original, $node, @arguments) = @_;
	if (is_running($node) && (my $blocks = ask($node, $count)))
	{
		open my $counts, '>>', $ENV{FURROW_APPLY_COUNTS} or die "cannot record the counts: $!";
		print $counts "$0 $blocks\n";
		close $counts;
	}
	return $original->($node, @arguments);
}

wrap(init => \&init);
wrap(safe_psql => \&evict_first);
wrap($_ => \&count_first) for qw(stop restart);

1;

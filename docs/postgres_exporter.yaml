# pg_furrow's five queries worth graphing. monitoring.md says how to use this file and read the graphs.
# The views cover the whole server, so "master" asks for them in one database only.

furrow_prefetch:
  master: true
  query: |
    SELECT kind, time_saved / 1000 AS saved_seconds_total, time_waited / 1000 AS waited_seconds_total,
           blocks_used AS used_blocks_total, blocks_wasted AS wasted_blocks_total
    FROM furrow.prefetch_stats
  metrics:
    - kind: {usage: LABEL, description: The kind of work}
    - saved_seconds_total: {usage: COUNTER, description: Estimate of the waiting that prefetch has saved}
    - waited_seconds_total: {usage: COUNTER, description: Time still spent waiting for reads}
    - used_blocks_total: {usage: COUNTER, description: Blocks that were read ahead and used}
    - wasted_blocks_total: {usage: COUNTER, description: Blocks that were read ahead for nothing}

furrow_statement:
  master: true
  query: |
    SELECT datname, pg_get_userbyid(userid) AS usename, queryid::text,
           time_saved / 1000 AS saved_seconds_total, time_waited / 1000 AS waited_seconds_total
    FROM furrow.statements JOIN pg_database d ON d.oid = dbid
    WHERE queryid IS NOT NULL
    ORDER BY time_saved + time_waited DESC LIMIT 50
  metrics:
    - datname: {usage: LABEL, description: The database}
    - usename: {usage: LABEL, description: The role}
    - queryid: {usage: LABEL, description: The statement}
    - saved_seconds_total: {usage: COUNTER, description: Estimate of the waiting that prefetch has saved}
    - waited_seconds_total: {usage: COUNTER, description: Time still spent waiting for reads}

furrow_device:
  master: true
  query: |
    SELECT tablespace, latency / 1000 AS latency_seconds, rate AS reads_per_second, depth, readers
    FROM furrow.devices
  metrics:
    - tablespace: {usage: LABEL, description: The tablespace}
    - latency_seconds: {usage: GAUGE, description: How long a read takes that does not queue}
    - reads_per_second: {usage: GAUGE, description: The rate that the depth allows}
    - depth: {usage: GAUGE, description: Reads ahead that may be in flight}
    - readers: {usage: GAUGE, description: Processes that are reading ahead}

furrow_convoy:
  master: true
  query: |
    SELECT convoy_joins AS joins_total, convoy_blocks_read AS read_blocks_total,
           convoy_wait_time / 1000 AS waited_seconds_total
    FROM furrow.stats
  metrics:
    - joins_total: {usage: COUNTER, description: Sequential scans that started at another's position}
    - read_blocks_total: {usage: COUNTER, description: Blocks that convoys read ahead}
    - waited_seconds_total: {usage: COUNTER, description: Time that scans waited for their convoy}

furrow_queue:
  query: |
    SELECT current_database() AS datname, name AS queue, estimated_jobs AS jobs,
           coalesce(extract(epoch FROM oldest_age), 0)::float8 AS oldest_seconds,
           sent AS sent_total, acked AS acked_total, failed AS failed_total
    FROM furrow.queue_metrics
  metrics:
    - datname: {usage: LABEL, description: The database}
    - queue: {usage: LABEL, description: The queue}
    - jobs: {usage: GAUGE, description: Estimate of its jobs in all states}
    - oldest_seconds: {usage: GAUGE, description: The longest that a job has been waiting for a worker}
    - sent_total: {usage: COUNTER, description: Jobs sent}
    - acked_total: {usage: COUNTER, description: Jobs finished}
    - failed_total: {usage: COUNTER, description: Attempts that failed}

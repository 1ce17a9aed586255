PG_CONFIG ?= pg_config

top := $(dir $(firstword $(MAKEFILE_LIST)))
relative = $(sort $(patsubst $(top)%,%,$(wildcard $(addprefix $(top),$(1)))))

# "make -f /path/to/Makefile" builds in the current folder.
ifneq ($(top),./)
VPATH = $(top)
endif

MODULE_big = pg_furrow
PGFILEDESC = "pg_furrow - read and find rows with less waiting"
EXTENSION = pg_furrow
FURROW_VERSION = 0.1.0
DATA_built = pg_furrow--$(FURROW_VERSION).sql
OBJS = $(patsubst %.c,%.o,$(call relative,src/*.c src/*/*.c))

# PGXS cannot make a PROGRAM beside a module, but installs and removes this all the same.
TOOL = cli/pg_furrow
TOOL_OBJS = $(patsubst %.c,%.o,$(call relative,cli/*.c))
SCRIPTS_built = $(TOOL)

PG_CPPFLAGS = -I$(top)src -idirafter $(top)src/port
PG_CFLAGS = -Wno-declaration-after-statement

# "make installcheck" needs a running server that preloads pg_furrow.
REGRESS = $(basename $(notdir $(call relative,test/sql/*.sql)))
REGRESS_OPTS = --inputdir=$(top)test --outputdir=test --load-extension=pg_furrow
ISOLATION = $(basename $(notdir $(call relative,test/specs/*.spec)))
ISOLATION_OPTS = --inputdir=$(top)test --outputdir=test/output_iso --load-extension=pg_furrow
EXTRA_CLEAN = test/results test/output_iso test/regression.diffs test/regression.out $(TOOL_OBJS)

# JIT has nothing here to inline, and bitcode would make clang a requirement.
override with_llvm = no

PGXS := $(shell $(PG_CONFIG) --pgxs)
ifeq ($(wildcard $(PGXS)),)
$(error PGXS not found: install PostgreSQL's server headers, or set PG_CONFIG)
endif
include $(PGXS)

# conda-forge's servers name the compiler that built them, which is seldom
# installed, and warnings that an older compiler does not know.
ifeq ($(shell command -v $(firstword $(CC))),)
CC = cc
endif
rejected = $(shell $(CC) -Werror $(1) -fsyntax-only -xc /dev/null 2>/dev/null || echo $(1))
override CFLAGS := $(filter-out $(call rejected,-Wmissing-variable-declarations),$(CFLAGS))

# Later servers do this themselves, so that our names cannot meet another library's.
ifeq ($(MAJORVERSION)-$(PORTNAME),15-linux)
LDFLAGS_SL += -Wl,--version-script=$(top)src/port/exports.map
endif

$(DATA_built): $(call relative,sql/*.sql)
	cat $^ >$@

$(OBJS): $(call relative,src/*.h src/*/*.h) | output-dirs

$(TOOL): $(TOOL_OBJS)
	$(CC) $(CFLAGS) -pthread $^ $(LDFLAGS) $(LDFLAGS_EX) \
		-L$(pkglibdir) -lpgcommon -lpgport $(libpq) -lzstd -lz -lm -o $@

$(TOOL_OBJS): override CPPFLAGS += -I$(includedir) -DFURROW_VERSION='"$(FURROW_VERSION)"' -pthread
$(TOOL_OBJS): $(call relative,cli/*.h) | output-dirs

# A build outside the source tree starts without these.
.PHONY: output-dirs
output-dirs:
	@$(MKDIR_P) test $(sort $(dir $(OBJS) $(TOOL_OBJS)))

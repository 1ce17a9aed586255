PG_CONFIG ?= pg_config

top := $(dir $(firstword $(MAKEFILE_LIST)))
relative = $(sort $(patsubst $(top)%,%,$(wildcard $(addprefix $(top),$(1)))))
# The files of a name, at any depth below a folder.
below = $(sort $(patsubst $(top)%,%,$(shell find $(top)$(1) -name '$(2)')))

# "make -f /path/to/Makefile" builds in the current folder.
ifneq ($(top),./)
VPATH = $(top)
endif

MODULE_big = pg_furrow
PGFILEDESC = "pg_furrow - read and find rows with less waiting"
EXTENSION = pg_furrow
FURROW_VERSION := $(shell sed -n "s/^default_version = '\(.*\)'/\1/p" $(top)pg_furrow.control)
# Each folder in sql holds the pieces of one script, and has the name of its versions.
DATA_built = $(patsubst sql/%/,pg_furrow--%.sql,$(sort $(dir $(call below,sql,*.sql))))
OBJS = $(patsubst %.c,%.o,$(call below,src,*.c))

# PGXS cannot make a PROGRAM beside a module, but installs this all the same.
TOOL = cli/pg_furrow
TOOL_OBJS = $(patsubst %.c,%.o,$(call below,cli,*.c))
SCRIPTS_built = $(TOOL)
MAN_PAGE = pg_furrow.1
completiondir = $(dir $(mandir))bash-completion/completions

STAMP = pg_furrow.stamp
ARCHIVE = pg_furrow-$(FURROW_VERSION)

PG_CPPFLAGS = -I$(top)src -idirafter $(top)src/port -DFURROW_VERSION='"$(FURROW_VERSION)"'
PG_CFLAGS = -Wno-declaration-after-statement

# "make installcheck" needs a running server that preloads pg_furrow.
REGRESS = $(basename $(notdir $(call relative,test/sql/*.sql)))
REGRESS_OPTS = --inputdir=$(top)test --outputdir=test --load-extension=pg_furrow
ISOLATION = $(basename $(notdir $(call relative,test/specs/*.spec)))
ISOLATION_OPTS = --inputdir=$(top)test --outputdir=test/output_iso --load-extension=pg_furrow
EXTRA_CLEAN = test/results test/output_iso test/regression.diffs test/regression.out \
	$(TOOL_OBJS) $(MAN_PAGE) $(STAMP)

# JIT has nothing here to inline, and bitcode would make clang a requirement.
override with_llvm = no

PGXS := $(shell $(PG_CONFIG) --pgxs)
ifeq ($(wildcard $(PGXS)),)
ifneq ($(MAKECMDGOALS),dist)
$(error PGXS not found: install PostgreSQL's server headers, or set PG_CONFIG)
endif
else
include $(PGXS)
endif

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

$(DATA_built): pg_furrow--%.sql: $(call below,sql,*.sql)
	cat $(addprefix $(top),$(call below,sql/$*,*.sql)) >$@

$(OBJS): $(call below,src,*.h) | output-dirs

# pkglibdir comes first, since libdir may hold another version's libpgcommon.
# That gets its SHA-256 from OpenSSL, if the server was built with it.
$(TOOL): $(TOOL_OBJS)
	$(CC) $(CFLAGS) -pthread $^ -L$(pkglibdir) $(LDFLAGS) $(LDFLAGS_EX) \
		-lpgcommon -lpgport $(libpq) $(filter -lcrypto,$(LIBS)) -lzstd -lz -lm -o $@

$(TOOL_OBJS): override CPPFLAGS += -I$(top)cli -I$(includedir) -pthread
$(TOOL_OBJS): $(call below,cli,*.h) | output-dirs

# A build outside the source tree starts without these.
.PHONY: output-dirs
output-dirs:
	@$(MKDIR_P) test $(sort $(dir $(OBJS) $(TOOL_OBJS)))

# A server does not start with a library that was compiled for another, so a
# change of PG_CONFIG rebuilds everything.
built_for = $(FURROW_VERSION) $(VERSION) $(includedir_server)
$(OBJS) $(TOOL_OBJS): $(STAMP)
$(STAMP): output-dirs
	@echo '$(built_for)' | cmp -s - $@ || echo '$(built_for)' >$@

all: $(MAN_PAGE)
$(MAN_PAGE): cli/man.awk cli/pg_furrow.1.in $(TOOL)
	$(TOOL) --help | awk -v version=$(FURROW_VERSION) -f $< - $(word 2,$^) >$@

.PHONY: install-tool uninstall-tool
install: install-tool
install-tool: $(MAN_PAGE)
	$(MKDIR_P) '$(DESTDIR)$(mandir)/man1' '$(DESTDIR)$(completiondir)'
	$(INSTALL_DATA) $< '$(DESTDIR)$(mandir)/man1/'
	$(INSTALL_DATA) $(top)cli/completion.bash '$(DESTDIR)$(completiondir)/pg_furrow'

# PGXS looks for the tool in bindir/cli, and leaves it behind.
uninstall: uninstall-tool
uninstall-tool:
	rm -f '$(DESTDIR)$(bindir)/pg_furrow' '$(DESTDIR)$(mandir)/man1/$(MAN_PAGE)' \
		'$(DESTDIR)$(completiondir)/pg_furrow'

# The archive for PGXN.
.PHONY: dist
dist:
	@test -e $(top).git && command -v git >/dev/null || \
		{ echo 'make dist packs the last commit, so it needs git and a git checkout' >&2; exit 1; }
	@changed=$$(git -C $(top) status --porcelain --untracked-files=no) && { test -z "$$changed" || \
		{ printf 'make dist packs the last commit, so commit these first:\n%s\n' "$$changed" >&2; exit 1; }; }
	git -C $(top) archive --prefix=$(ARCHIVE)/ --output="$$PWD/$(ARCHIVE).zip" HEAD

# make coverage         runs the tests on a gcov build, all but the slow ones, and then reports
# make coverage-PART    adds the counts of one part: unit, model, fuzz, mount or interop. BATS_FILES,
#                       FUZZ_TARGETS and SCENARIOS choose among its tests
# make coverage-report  lines covered so far, by folder; fails under LEAST_COVERAGE percent
# make coverage-reset   forgets the counts
#
# `gcov -t build/coverage/fs/read.o` then shows which lines of one file ran.

LEAST_COVERAGE := 90
COVERAGE_DIR := $(BUILD)/coverage
COVERAGE_PARTS := unit model fuzz mount interop
COVERAGE_MAKE = $(MAKE) $(SUBMAKE_FLAGS) BUILD=$(COVERAGE_DIR) COUNT_LINES=1 CFLAGS=-O0 WARNINGS=
# SANITIZED asks for the short form of each test. Some run as a user who cannot reach the counts.
COVERAGE_RUN = SANITIZED=1 GCOV_ERROR_FILE=/dev/null KILL_SIGNAL=USR2 $(COVERAGE_MAKE) --keep-going

.PHONY: coverage coverage-build coverage-report coverage-reset $(COVERAGE_PARTS:%=coverage-%)

coverage: coverage-reset coverage-build
	@scripts/side-by-side '$(MAKE) --no-print-directory coverage-mount' \
		'$(MAKE) --no-print-directory --keep-going coverage-unit coverage-model coverage-fuzz' \
		'$(MAKE) --no-print-directory coverage-interop'; \
		status=$$? && $(MAKE) --no-print-directory coverage-report && exit $$status

coverage-build:
	@$(INSTALL_PACKAGES) $(MOUNT_TEST_PACKAGES) $(C_TEST_PACKAGES)
	@$(COVERAGE_MAKE) --silent do-coverage-build

coverage-unit coverage-model coverage-fuzz coverage-mount: coverage-%: coverage-build
	@$(COVERAGE_RUN) --silent --output-sync do-test-$*

coverage-interop: coverage-build
	@$(COVERAGE_RUN) interop

coverage-report:
	@scripts/coverage-report $(LEAST_COVERAGE) $(COVERAGE_DIR) $(SOURCES)

coverage-reset:
	@rm -f $(SOURCES:%.c=$(COVERAGE_DIR)/%.gcda)

ifdef COUNT_LINES
# gcov derives most counts from others, so one that threads had lost would make a line seem run.
$(OBJECTS): ALL_CFLAGS += --coverage -fprofile-update=atomic
ALL_LIBS += -lgcov
# The fuzzers watch allocations through a sanitizer's hooks.
%_fuzz: private ALL_CFLAGS += -fsanitize=leak
$(BUILD)/balefs: $(BUILD)/tests/coverage/last_counts.o

# Every process adds its counts to these files when it ends, whoever runs it.
.PHONY: do-coverage-build
do-coverage-build: $(BUILD)/balefs
	@umask 0 && touch $(OBJECTS:.o=.gcda)
endif

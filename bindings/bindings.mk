# Builds the libraries, headers and modules into $(STAGE). The top Makefile includes this file.
#
# Cargo builds one archive with everything in it, and the generator writes what else the libraries need. `libraries`
# then runs make again, for the rules below must see the files that those two steps have just written.

PROFILE ?= release
STAGE ?= build/$(PROFILE)
CARGO_TARGET_DIR ?= target

GENERATED := $(CARGO_TARGET_DIR)/$(PROFILE)/generated
ARCHIVE := $(CARGO_TARGET_DIR)/$(PROFILE)/libferrule_c.a
LIBRARY_CFLAGS := -std=c11 -O2 -fPIC -Wall -Wextra -Werror
# The thread that watches for unmapping lasts as long as the process, so the library must too.
LIBRARY_LDFLAGS := -shared -Wl,--gc-sections,--as-needed,--no-undefined,-z,relro,-z,noexecstack,-z,nodelete,-O1,--hash-style=gnu

.PHONY: libraries linked-libraries generated-files

libraries: crates
	@echo 'Making the libraries, headers and modules in $(STAGE)'
	$(CARGO_TARGET_DIR)/$(PROFILE)/ferrule-table $(GENERATED)
	+@$(MAKE) --no-print-directory -f bindings/bindings.mk -j $$(nproc) linked-libraries \
	    PROFILE='$(PROFILE)' STAGE='$(STAGE)' CARGO_TARGET_DIR='$(CARGO_TARGET_DIR)'

linked-libraries: generated-files $(addprefix $(STAGE)/lib/,libmpi.so.12 libmpi_abi.so.1 libmpicxx.so.12 libmpi.a)
	@cd $(STAGE)/lib && ln -sf libmpi_abi.so.1 libmpi_abi.so && \
	for part in '' cxx fort; do \
	    [ -e libmpi$$part.so.12 ] || continue; \
	    for name in libmpi$$part.so libmpich$$part.so libmpich$$part.so.12; do ln -sf libmpi$$part.so.12 $$name; done; \
	done

generated-files:
	@mkdir -p $(STAGE) && cp -Rup $(GENERATED)/include $(GENERATED)/share $(STAGE)/

# Calls inside a library bind to its own functions. Its variables do not, since a program may hold copies of them.
define link-c-library
	@mkdir -p $(@D)
	$(CC) $(LIBRARY_CFLAGS) $(LIBRARY_LDFLAGS) -Wl,-soname,$(@F),-Bsymbolic-functions -I $(GENERATED)/$(1) \
	    -Wl,--version-script=$(filter %.map,$^) $(filter %.c %.ld,$^) $(ARCHIVE) \
	    -lgcc_s -lpthread -lm -ldl -lrt -o $@
endef

$(STAGE)/lib/libmpi.so.12: $(wildcard $(GENERATED)/libmpi/*) bindings/c/common_blocks.c $(ARCHIVE)
	$(call link-c-library,include)

$(STAGE)/lib/libmpi_abi.so.1: $(wildcard $(GENERATED)/libmpi_abi/*) $(ARCHIVE)
	$(call link-c-library,include/abi)

# The static library is one object, whose only global symbols are the shared library's. So the copy of Rust's standard
# library in it cannot collide with another in the program.
$(STAGE)/lib/libmpi.a: $(wildcard $(GENERATED)/libmpi/*) bindings/c/common_blocks.c $(ARCHIVE)
	@mkdir -p $(@D)
	$(CC) $(LIBRARY_CFLAGS) -r -nostdlib -Wl,--force-group-allocation,--strip-debug -I $(GENERATED)/include \
	    $(filter %.c %.ld,$^) $(ARCHIVE) -o $(GENERATED)/ferrule.o
	$$($(CC) -print-prog-name=objcopy) --wildcard --keep-global-symbols=$(filter %.txt,$^) -R .llvmbc -R .llvmcmd \
	    $(GENERATED)/ferrule.o
	$(RM) $@ && $$($(CC) -print-prog-name=ar) rcs $@ $(GENERATED)/ferrule.o

# C++ programs built for MPICH ask for this library. The classes that it once held left the standard in MPI 3.0.
$(STAGE)/lib/libmpicxx.so.12: $(STAGE)/lib/libmpi.so.12
	$(CC) -shared -Wl,-soname,$(@F),-rpath,'$$ORIGIN',--no-as-needed $< -o $@

# Fortran. gfortran leaves a module file alone when its contents stay the same, so objects stand for their modules.
ifeq ($(origin FC),default)
FC := gfortran
endif
FORTRAN := $(GENERATED)/libmpifort
FORTRAN_MODULES := mpi_constants mpi mpi_f08 mpi_ext
FORTRAN_GLUE := entries profiling_entries call sections special strings
GLUE_CFLAGS := -std=gnu11 -O1 -fPIC -fno-plt -fvisibility=hidden -Wall -Wextra -Wno-unused-parameter -Werror

ifneq ($(shell command -v $(FC)),)
linked-libraries: $(addprefix $(STAGE)/lib/,libmpifort.so.12 libmpifort.a)
else
linked-libraries: no-fortran
endif

.PHONY: no-fortran
no-fortran:
	@echo 'There is no $(FC), so libmpifort and the modules mpi and mpi_f08 are left out.'

$(FORTRAN)/%.o: $(FORTRAN)/%.F90
	$(FC) -O1 -fPIC -ffree-line-length-none -J $(FORTRAN) -c $< -o $@

$(FORTRAN)/mpi.o $(FORTRAN)/mpi_f08.o: $(FORTRAN)/mpi_constants.o
$(FORTRAN)/mpi_ext.o: $(FORTRAN)/mpi_f08.o

# The Fortran driver compiles the C, since it knows where its own ISO_Fortran_binding.h is.
vpath %.c $(FORTRAN) bindings/fortran
$(FORTRAN_GLUE:%=$(FORTRAN)/%.o): $(FORTRAN)/%.o: %.c bindings/fortran/glue.h $(GENERATED)/include/mpi.h
	$(FC) $(GLUE_CFLAGS) -I bindings/fortran -I $(GENERATED)/include -c $< -o $@

$(STAGE)/lib/libmpifort.so.12: $(patsubst %,$(FORTRAN)/%.o,$(FORTRAN_MODULES) $(FORTRAN_GLUE)) \
    | $(STAGE)/lib/libmpi.so.12 generated-files
	$(FC) $(LIBRARY_LDFLAGS) -Wl,-soname,$(@F),-rpath,'$$ORIGIN' $^ $(STAGE)/lib/libmpi.so.12 -o $@
	cp $(FORTRAN)/*.mod $(STAGE)/include/

$(STAGE)/lib/libmpifort.a: $(patsubst %,$(FORTRAN)/%.o,$(FORTRAN_MODULES) $(FORTRAN_GLUE))
	@mkdir -p $(@D)
	$(RM) $@ && $(AR) rcs $@ $^

# Pascal. The unit is compiled here if it can be, so that an installation that is not writable works.
PASCAL := $(STAGE)/share/ferrule/pascal
ifneq ($(shell command -v fpc),)
linked-libraries: $(PASCAL)/mpi.ppu
endif

$(PASCAL)/mpi.ppu: $(GENERATED)/share/ferrule/pascal/mpi.pas | generated-files
	fpc -v0 -l- $(PASCAL)/mpi.pas

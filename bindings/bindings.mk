# Builds the libraries, headers and modules into $(STAGE). The top Makefile includes this file.
#
# Cargo builds one archive with everything in it, and the generator writes what else the libraries need. `libraries`
# then runs make again, for the rules below must see the files that those two steps have just written.

PROFILE ?= release
STAGE ?= build/$(PROFILE)
CARGO_TARGET_DIR ?= target

GENERATED := $(CARGO_TARGET_DIR)/$(PROFILE)/generated
ARCHIVE := $(CARGO_TARGET_DIR)/$(PROFILE)/libferrule_c.a
LIBRARY_CFLAGS := -std=c11 -O2 -fPIC -Wall -Wextra -Wno-unused-parameter -Werror
# The thread that watches for unmapping lasts as long as the process, so the library must too.
LIBRARY_LDFLAGS := -shared -Wl,--gc-sections,--as-needed,--no-undefined,-z,relro,-z,noexecstack,-z,nodelete,-O1,--hash-style=gnu

.PHONY: libraries linked-libraries generated-files

libraries: crates
	@echo 'Making the libraries, headers and modules in $(STAGE)'
	$(CARGO_TARGET_DIR)/$(PROFILE)/ferrule-table $(GENERATED)
	+@$(MAKE) --no-print-directory -f bindings/bindings.mk -j $$(nproc) linked-libraries \
	    PROFILE='$(PROFILE)' STAGE='$(STAGE)' CARGO_TARGET_DIR='$(CARGO_TARGET_DIR)'

# What each ABI's sources are compiled against.
mpich_HEADERS := $(GENERATED)/include
abi_HEADERS := $(GENERATED)/include/abi
openmpi_HEADERS := $(GENERATED)/include/openmpi

# The plain names in lib are for MPICH's ABI. The linker finds those for Open MPI's in lib/openmpi.
linked-libraries: generated-files $(addprefix $(STAGE)/lib/,libmpi.so.12 libmpicxx.so.12 libmpi.a libmpi_abi.so.1 \
    libmpi.so.40 libmpi_cxx.so.40)
	@cd $(STAGE)/lib && ln -sf libmpi_abi.so.1 libmpi_abi.so && mkdir -p openmpi && \
	for part in '' cxx fort; do \
	    [ -e libmpi$$part.so.12 ] || continue; \
	    for name in libmpi$$part.so libmpich$$part.so libmpich$$part.so.12; do ln -sf libmpi$$part.so.12 $$name; done; \
	done && \
	for library in libmpi*.so.40; do ln -sf ../$$library openmpi/$${library%.40}; done

generated-files:
	@mkdir -p $(STAGE) && cp -Rup $(GENERATED)/include $(GENERATED)/share $(STAGE)/
	@cp -up $(FORTRAN_GLUE:%=bindings/fortran/%.c) bindings/fortran/*.h $(STAGE)/share/ferrule/fortran/

# Calls inside a library bind to its own functions. Its variables do not, since a program may hold copies of them.
# hot.lds puts the functions that most jobs run on few pages, so that a rank starts with fewer page faults.
define link-c-library
	@mkdir -p $(@D)
	$(CC) $(LIBRARY_CFLAGS) $(LIBRARY_LDFLAGS) -Wl,-soname,$(@F),-Bsymbolic-functions -I $($(1)_HEADERS) \
	    -Wl,--version-script=$(filter %.map,$^) -T $(filter %.lds,$^) $(filter %.c %.ld,$^) $(ARCHIVE) \
	    -lgcc_s -lpthread -lm -ldl -lrt -o $@
endef

$(addprefix $(STAGE)/lib/,libmpi.so.12 libmpi_abi.so.1 libmpi.so.40): bindings/c/hot.lds

$(STAGE)/lib/libmpi.so.12: $(wildcard $(GENERATED)/mpich/c/*) bindings/c/mpich.c $(ARCHIVE)
	$(call link-c-library,mpich)

$(STAGE)/lib/libmpi_abi.so.1: $(wildcard $(GENERATED)/abi/c/*) $(ARCHIVE)
	$(call link-c-library,abi)

$(STAGE)/lib/libmpi.so.40: $(wildcard $(GENERATED)/openmpi/c/*) bindings/c/openmpi.c $(ARCHIVE)
	$(call link-c-library,openmpi)

# The static library is one object, whose only global symbols are the shared library's. So the copy of Rust's standard
# library in it cannot collide with another in the program.
$(STAGE)/lib/libmpi.a: $(wildcard $(GENERATED)/mpich/c/*) bindings/c/mpich.c $(ARCHIVE)
	@mkdir -p $(@D)
	$(CC) $(LIBRARY_CFLAGS) -r -nostdlib -Wl,--force-group-allocation,--strip-debug -I $(mpich_HEADERS) \
	    $(filter %.c %.ld,$^) $(ARCHIVE) -o $(GENERATED)/ferrule.o
	$$($(CC) -print-prog-name=objcopy) --wildcard --keep-global-symbols=$(filter %.txt,$^) -R .llvmbc -R .llvmcmd \
	    $(GENERATED)/ferrule.o
	$(RM) $@ && $$($(CC) -print-prog-name=ar) rcs $@ $(GENERATED)/ferrule.o

# A library that is linked to the others among its prerequisites, and finds them beside itself.
define link-companion
	$(CC) $(LIBRARY_CFLAGS) -shared -Wl,-soname,$(@F),-rpath,'$$ORIGIN',--no-as-needed $(1) $^ -o $@
endef

# C++ programs ask for these. The classes that they once held left the standard in MPI 3.0.
$(STAGE)/lib/libmpicxx.so.12: $(STAGE)/lib/libmpi.so.12
	$(link-companion)

$(STAGE)/lib/libmpi_cxx.so.40: bindings/c/openmpi_cxx.c $(STAGE)/lib/libmpi.so.40
	$(call link-companion,-I $(openmpi_HEADERS))

# Fortran. gfortran leaves a module file alone when its contents stay the same, so objects stand for their modules.
ifeq ($(origin FC),default)
FC := gfortran
endif
FORTRAN_GLUE := call sections special strings
FORTRAN_PARTS := mpi_constants mpi mpi_f08 mpi_ext entries profiling_entries $(FORTRAN_GLUE) \
    foreign foreign_types foreign_constants
GLUE_CFLAGS := -std=gnu11 -O1 -fPIC -fno-plt -fvisibility=hidden -Wall -Wextra -Wno-unused-parameter -Werror

ifneq ($(shell command -v $(FC)),)
linked-libraries: $(addprefix $(STAGE)/lib/,libmpifort.so.12 libmpifort.a \
    libmpi_mpifh.so.40 libmpi_usempi_ignore_tkr.so.40 libmpi_usempif08.so.40)
else
linked-libraries: no-fortran
endif

.PHONY: no-fortran
no-fortran:
	@echo 'There is no $(FC), so the Fortran libraries and the modules mpi and mpi_f08 are left out.'

# The objects of one ABI, from sources in one directory. The Fortran driver compiles the C, since it knows where its own
# ISO_Fortran_binding.h is.
define fortran-sources
$(GENERATED)/$(1)/fortran/%.o: $(2)/%.F90
	$$(FC) -O1 -fPIC -ffree-line-length-none -J $$(@D) -c $$< -o $$@
$(GENERATED)/$(1)/fortran/%.o: $(2)/%.c $(wildcard bindings/fortran/*.h) $($(1)_HEADERS)/mpi.h
	$$(FC) $(GLUE_CFLAGS) -I bindings/fortran -I $($(1)_HEADERS) -c $$< -o $$@
endef

define fortran-objects
$(1)_FORTRAN := $(FORTRAN_PARTS:%=$(GENERATED)/$(1)/fortran/%.o)
$(foreach directory,bindings/fortran $(GENERATED)/$(1)/fortran $(GENERATED)/share/ferrule/fortran/$(1),
$(call fortran-sources,$(1),$(directory)))
$(addprefix $(GENERATED)/$(1)/fortran/,mpi.o mpi_f08.o): $(GENERATED)/$(1)/fortran/mpi_constants.o
$(GENERATED)/$(1)/fortran/mpi_ext.o: $(GENERATED)/$(1)/fortran/mpi.o $(GENERATED)/$(1)/fortran/mpi_f08.o
endef
$(foreach abi,mpich openmpi,$(eval $(call fortran-objects,$(abi))))

define link-fortran-library
	$(FC) $(LIBRARY_LDFLAGS) -Wl,-soname,$(@F),-rpath,'$$ORIGIN' $^ $(filter $(STAGE)/%,$|) -o $@
	cp $(patsubst %,$(<D)/%.mod,mpi_constants mpi mpi_f08 mpi_ext mpi_f08_ext) $(STAGE)/$(1)/
endef

$(STAGE)/lib/libmpifort.so.12: $(mpich_FORTRAN) | $(STAGE)/lib/libmpi.so.12 generated-files
	$(call link-fortran-library,include)

$(STAGE)/lib/libmpifort.a: $(mpich_FORTRAN)
	@mkdir -p $(@D)
	$(RM) $@ && $(AR) rcs $@ $^

# Open MPI has a library for each binding. Here the first has everything, and the others lead to it.
$(STAGE)/lib/libmpi_mpifh.so.40: $(openmpi_FORTRAN) | $(STAGE)/lib/libmpi.so.40 generated-files
	$(call link-fortran-library,include/openmpi)

$(STAGE)/lib/libmpi_usempi_ignore_tkr.so.40 $(STAGE)/lib/libmpi_usempif08.so.40: $(STAGE)/lib/libmpi_mpifh.so.40
	$(link-companion)

# Pascal. The unit is compiled here if it can be, so that an installation that is not writable works.
PASCAL := $(STAGE)/share/ferrule/pascal
ifneq ($(shell command -v fpc),)
linked-libraries: $(PASCAL)/mpi.ppu
endif

$(PASCAL)/mpi.ppu: $(GENERATED)/share/ferrule/pascal/mpi.pas | generated-files
	fpc -v0 -l- $(PASCAL)/mpi.pas

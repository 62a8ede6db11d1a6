# Builds the commands, the compiler wrappers and their manual pages, the pkg-config files and the modulefile into
# $(STAGE). The top Makefile includes this file.

WRAPPERS := $(addprefix $(STAGE)/bin/,mpicc mpicxx mpic++ mpicc_abi mpifort mpif90 mpif77 mpifpc \
    mpicc_openmpi mpicxx_openmpi mpifort_openmpi)
PKGCONFIG := $(addprefix $(STAGE)/lib/pkgconfig/,$(addsuffix .pc,ferrule mpi mpi-c mpi-cxx mpi-fort mpi_abi))
MODULEFILE := $(STAGE)/share/modulefiles/ferrule/$(VERSION)
MANUAL := $(STAGE)/share/man/man1
REDIRECT := $(STAGE)/lib/libferrule_redirect.so

.PHONY: commands
commands: crates $(WRAPPERS) $(STAGE)/bin/ferrule-fortran $(PKGCONFIG) $(REDIRECT) $(MODULEFILE)
	@echo 'Making the commands in $(STAGE)/bin'
	install -C $(addprefix $(CARGO_TARGET_DIR)/$(PROFILE)/,mpiexec ferrule) $(STAGE)/bin/
	@ln -sf mpiexec $(STAGE)/bin/mpirun
	@mkdir -p $(MANUAL)
	@launcher/manual/from-help $(VERSION) $(STAGE)/bin/ferrule info topo bench exec >$(MANUAL)/ferrule.1
	@for command in $(WRAPPERS) $(addprefix $(STAGE)/bin/,ferrule-fortran mpiexec mpirun); do \
	    launcher/manual/from-help $(VERSION) $$command >$(MANUAL)/$${command##*/}.1; \
	done

$(MODULEFILE): launcher/modulefile.in
	@mkdir -p $(@D)
	@sed 's|@VERSION@|$(VERSION)|' $< >$@

$(WRAPPERS): launcher/wrappers/compiler
	@install -D $< $@

$(STAGE)/bin/ferrule-fortran: launcher/wrappers/ferrule-fortran
	@install -D $< $@

$(PKGCONFIG): PC := include|C and C++|-lmpi
$(STAGE)/lib/pkgconfig/mpi-fort.pc: PC := include|Fortran|-lmpifort -lmpi
$(STAGE)/lib/pkgconfig/mpi_abi.pc: PC := include/abi|C, with the standard ABI|-lmpi_abi
$(PKGCONFIG): launcher/wrappers/ferrule.pc.in Cargo.toml
	@mkdir -p $(@D)
	@echo '$(PC)' | { IFS='|' read -r include use libs; \
	    sed "s|@INCLUDE@|$$include|; s|@USE@|$$use|; s|@LIBS@|$$libs|; s|@VERSION@|$(VERSION)|" $< >$@; }

$(REDIRECT): launcher/redirect.c
	@mkdir -p $(@D)
	$(CC) $(LIBRARY_CFLAGS) -ffreestanding -fno-stack-protector -nostartfiles $(LIBRARY_LDFLAGS) $< -o $@

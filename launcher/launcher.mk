# Builds the commands, the compiler wrappers and their manual pages, the pkg-config files and the modulefile into
# $(STAGE). The top Makefile includes this file.

WRAPPERS := $(addprefix $(STAGE)/bin/,mpicc mpicxx mpic++ mpicc_abi mpifort mpif90 mpif77 mpifpc)
PKGCONFIG := $(addprefix $(STAGE)/lib/pkgconfig/,$(addsuffix .pc,ferrule mpi mpi-c mpi-cxx mpi-fort mpi_abi))
MODULEFILE := $(STAGE)/share/modulefiles/ferrule/$(VERSION)
MANUAL := $(STAGE)/share/man/man1

# Other names under which programs ask for MPICH's ABI: MVAPICH's and Debian's. `ferrule exec` preloads an empty library
# under each, so that the one in a program's RPATH is never loaded.
ALIASES := $(foreach part,.so cxx.so fort.so,$(addprefix $(STAGE)/lib/ferrule/,libmpi$(part).0 libmpich$(part).12))

.PHONY: commands
commands: crates $(WRAPPERS) $(PKGCONFIG) $(ALIASES) $(MODULEFILE)
	@echo 'Making the commands in $(STAGE)/bin'
	install -C $(addprefix $(CARGO_TARGET_DIR)/$(PROFILE)/,mpiexec ferrule) $(STAGE)/bin/
	@ln -sf mpiexec $(STAGE)/bin/mpirun
	@mkdir -p $(MANUAL)
	@launcher/manual/from-help $(VERSION) $(STAGE)/bin/ferrule info topo bench exec >$(MANUAL)/ferrule.1
	@for command in $(WRAPPERS) $(STAGE)/bin/mpiexec $(STAGE)/bin/mpirun; do \
	    launcher/manual/from-help $(VERSION) $$command >$(MANUAL)/$${command##*/}.1; \
	done

$(MODULEFILE): launcher/modulefile.in
	@mkdir -p $(@D)
	@sed 's|@VERSION@|$(VERSION)|' $< >$@

$(WRAPPERS): launcher/wrappers/compiler
	@install -D $< $@

$(PKGCONFIG): PC := include|C and C++|-lmpi
$(STAGE)/lib/pkgconfig/mpi-fort.pc: PC := include|Fortran|-lmpifort -lmpi
$(STAGE)/lib/pkgconfig/mpi_abi.pc: PC := include/abi|C, with the standard ABI|-lmpi_abi
$(PKGCONFIG): launcher/wrappers/ferrule.pc.in Cargo.toml
	@mkdir -p $(@D)
	@echo '$(PC)' | { IFS='|' read -r include use libs; \
	    sed "s|@INCLUDE@|$$include|; s|@USE@|$$use|; s|@LIBS@|$$libs|; s|@VERSION@|$(VERSION)|" $< >$@; }

$(ALIASES): | libraries
	@mkdir -p $(@D)
	@$(CC) -shared -nostdlib -Wl,-soname,$(@F),-rpath,'$$ORIGIN/..',--no-as-needed $(STAGE)/lib/libmpi.so.12 -o $@

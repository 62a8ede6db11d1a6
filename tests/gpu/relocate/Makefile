# make OUT=DIRECTORY PREFIX=INSTALLATION builds the library that `stand-in --relocate` preloads. The driver must have
# been built in DIRECTORY first.
ifeq ($(and $(OUT),$(PREFIX)),)
$(error Name the driver's directory with OUT=, and an MPI installation with PREFIX=)
endif
CFLAGS = -std=gnu11 -D_GNU_SOURCE -O1 -g -fPIC -pthread -Wall -Wextra -I. -I../driver
LDFLAGS = -shared -L$(OUT) -Wl,--version-script,librelocate.map,-rpath,'$$ORIGIN',-z,defs

# The library is renamed into place, because running programs may have the old one mapped.
$(OUT)/librelocate.so: relocate.c relocate.h wrappers.py librelocate.map $(PREFIX)/include/mpi.h
	python3 wrappers.py $(PREFIX)/include/mpi.h >$(OUT)/wrappers.c
	$(CC) $(CFLAGS) $(LDFLAGS) relocate.c $(OUT)/wrappers.c -lcuda -ldl -o $@.new
	mv $@.new $@

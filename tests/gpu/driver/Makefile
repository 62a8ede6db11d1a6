# make OUT=DIRECTORY builds the driver there, with its headers in DIRECTORY/include.
# make OUT=DIRECTORY selftest also builds its test, which is run as `stand-in DIRECTORY/selftest`.
ifndef OUT
$(error Name a directory for the results with OUT=)
endif
CFLAGS = -std=gnu11 -D_GNU_SOURCE -O1 -g -fPIC -pthread -Wall -Wextra -Wno-unused-parameter \
	-Wno-missing-field-initializers
# Contexts outlive a dlclose, so the library must too.
LDFLAGS = -shared -Wl,-soname,libcuda.so.1,--version-script,libcuda.map,-Bsymbolic,-z,nodelete,-z,defs
# A call that cuda.h renames has its plain name too. The plain cuGetProcAddress is a different function.
ALIASES = $(shell sed -n '/cuGetProcAddress/d; s/^.define \(cu[A-Za-z0-9]*\) \(.*_v2\)$$/-Wl,--defsym=\1=\2/p' cuda.h)
SOURCES = $(filter-out selftest%,$(wildcard *.c))

.PHONY: all selftest
all: $(OUT)/libcuda.so.1 $(OUT)/libcuda.so $(OUT)/include/cuda.h $(OUT)/include/stand-in.h
selftest: all $(OUT)/selftest

# The library is renamed into place, because running programs may have the old one mapped.
$(OUT)/libcuda.so.1: $(SOURCES) cuda.h driver.h stand-in.h libcuda.map
	mkdir -p $(@D)
	$(CC) $(CFLAGS) $(LDFLAGS) $(ALIASES) $(SOURCES) -ldl -o $@.new
	mv $@.new $@

$(OUT)/libcuda.so: | $(OUT)/libcuda.so.1
	ln -sf libcuda.so.1 $@

$(OUT)/include/%.h: %.h
	install -D -m 644 $< $@

$(OUT)/selftest: $(wildcard selftest*) cuda.h stand-in.h | $(OUT)/libcuda.so
	$(CC) $(CFLAGS) $(filter %.c,$^) -L$(OUT) -lcuda -ldl -o $@

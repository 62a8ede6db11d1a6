/* Between Fortran's strings, which are padded with blanks, and C's. */
#include "glue.h"

#include <string.h>

/* What an output string holds until the C library writes it. No UTF-8 text starts so. */
#define UNWRITTEN "\xff"

char *string_of(Call *call, const char *text, size_t length, bool trim_start)
{
    while (length && text[length - 1] == ' ')
        length--;
    for (; trim_start && length && *text == ' '; length--)
        text++;
    return memcpy(allocate(call, length + 1), text, length);
}

/* Room for any string that a call returns. */
char *string_room(Call *call)
{
    enum { LONGEST = 1024 };
    _Static_assert(MPI_MAX_PORT_NAME <= LONGEST && MPI_MAX_INFO_VAL <= LONGEST, "there is too little room");
    return strcpy(allocate(call, LONGEST + MPI_MAX_LIBRARY_VERSION_STRING), UNWRITTEN);
}

void store_string(char *text, size_t length, const char *string)
{
    if (strcmp(string, UNWRITTEN) == 0)
        return;
    size_t used = strlen(string) < length ? strlen(string) : length;
    memcpy(text, string, used);
    memset(text + used, ' ', length - used);
}

/* `count` strings that are `step` bytes apart, and a null pointer. */
static char **list(Call *call, const char *texts, size_t length, size_t step, int count)
{
    char **strings = allocate(call, ((count > 0 ? count : 0) + 1) * sizeof *strings);
    for (int i = 0; i < count; i++)
        strings[i] = string_of(call, texts + i * step, length, true);
    return strings;
}

/* The strings before the first blank one. */
static char **list_to_blank(Call *call, const char *texts, size_t length, size_t step)
{
    int count = 0;
    while (*string_of(call, texts + count * step, length, false))
        count++;
    return list(call, texts, length, step, count);
}

char **strings_of(Call *call, const char *texts, size_t length, int count)
{
    return list(call, texts, length, length, count);
}

char **argv_of(Call *call, const char *texts, size_t length)
{
    return is_argv_null(texts) ? MPI_ARGV_NULL : list_to_blank(call, texts, length, length);
}

/* Element (i, j) of `texts` is argument j of command i. */
char ***argvs_of(Call *call, const char *texts, size_t length, int count)
{
    if (is_argvs_null(texts) || count < 1)
        return MPI_ARGVS_NULL;
    char ***lists = allocate(call, count * sizeof *lists);
    for (int i = 0; i < count; i++)
        lists[i] = list_to_blank(call, texts + i * length, length, count * length);
    return lists;
}

/* An entry that a guest sends back. */
#include "wire/sync.h"

#include "targets.h"

static void check_entry(struct slice input)
{
	auto_buf struct buf whole = { 0 };
	struct sync_entry entry;
	if (!sync_entry_decode(input, &entry))
		return;
	require(!entry.mode || S_ISREG(entry.mode) || S_ISDIR(entry.mode) || S_ISLNK(entry.mode));
	require(!(entry.mode & (S_ISUID | S_ISGID)) && entry.size <= INT64_MAX);
	buf_printf(&whole, "/%s/", entry.path);
	require(!strstr(whole.data, "/../") && !strstr(whole.data, "/./"));
	require(*entry.path ? !strstr(whole.data, "//") : S_ISDIR(entry.mode));
}

#define SIZE_AND_TIME "\0\0\0\0\0\0\0\5\0\0\0\0\0\0\0\1\0\0\0\0"

const struct target sync_target = {
	"mirror",
	check_entry,
	{ BYTES("\0\0\x81\xa4" SIZE_AND_TIME "a/b.c\0\0"),
	  BYTES("\0\0\xa1\xff" SIZE_AND_TIME "a\0../b\0"),
	  BYTES("\0\0\x41\xed" SIZE_AND_TIME "\0\0") },
};

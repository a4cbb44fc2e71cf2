#include "base/account.h"

#include <grp.h>
#include <pwd.h>
#include <stdio.h>

#include "base/file.h"
#include "base/text.h"
#include "base/units.h"

enum {
	LONGEST_NAME = 64,
	MOST_GROUPS = 1024
};

static bool is_one_name(const char *text, size_t len)
{
	return len && len <= LONGEST_NAME && text[0] != '-' &&
	       strspn(text, ALPHANUMERIC "._-$@") == len;
}

bool is_user_name(const char *text)
{
	size_t len = strcspn(text, ":");
	return is_one_name(text, len) &&
	       (!text[len] || is_one_name(text + len + 1, strlen(text + len + 1)));
}

static void close_stream(FILE **stream)
{
	if (*stream)
		(void)fclose(*stream);
}

/* A file that is missing or too large has no entries. */
static FILE *open_table(int file, struct buf *text)
{
	if (file < 0 || read_all(file, 4 * MIB, text) < 0 || !text->len)
		return NULL;
	return fmemopen(text->data, text->len, "r");
}

/* Returns -1 for a name, and more than HIGHEST_ID for a number that is too large. */
static long long number_of(const char *text)
{
	return text_only(text, DIGITS) ? strtoll(text, NULL, 10) : -1;
}

static int find_user(struct arena *arena, int file, const char *name, struct account *account,
		     struct error *err)
{
	auto_buf struct buf text = { 0 };
	AUTO(close_stream) FILE *table = open_table(file, &text);
	bool is_root = text_equal(name, "root");
	long long number = is_root ? 0 : number_of(name);
	if (number > HIGHEST_ID)
		return fail(err, "a user's number may be at most %d", HIGHEST_ID);
	for (const struct passwd *entry; table && (entry = fgetpwent(table));) {
		if (number < 0 ? !text_equal(entry->pw_name, name) : entry->pw_uid != number)
			continue;
		const char *home = entry->pw_dir && *entry->pw_dir ? entry->pw_dir : "/";
		*account = (struct account){ entry->pw_uid, entry->pw_gid,
					     .name = arena_strdup(arena, entry->pw_name),
					     .home = arena_strdup(arena, home) };
		return 0;
	}
	*account = (struct account){ (uid_t)number, .name = number ? NULL : "root",
				     .home = number ? "/" : "/root" };
	return number < 0 ? fail(err, "there is no user '%s' in /etc/passwd", name) : 0;
}

static bool is_member(const struct group *group, const char *name)
{
	for (char **member = group->gr_mem; name && member && *member; member++)
		if (text_equal(*member, name))
			return true;
	return false;
}

/* As with Docker, a stated group is the only one. */
static int find_groups(struct arena *arena, int file, const char *stated, struct account *account,
		       struct error *err)
{
	auto_buf struct buf text = { 0 };
	AUTO(close_stream) FILE *table = open_table(file, &text);
	long long number = stated ? number_of(stated) : account->gid;
	for (const struct group *entry; table && (entry = fgetgrent(table));)
		if (number < 0 && text_equal(entry->gr_name, stated))
			number = entry->gr_gid;
		else if (!stated && is_member(entry, account->name) &&
			 entry->gr_gid <= HIGHEST_ID && account->groups.len < MOST_GROUPS)
			vec_push(arena, &account->groups, entry->gr_gid);
	if (number < 0)
		return fail(err, "there is no group '%s' in /etc/group", stated);
	if (number > HIGHEST_ID || account->uid > HIGHEST_ID)
		return fail(err, "a user's or group's number may be at most %d", HIGHEST_ID);
	account->gid = (gid_t)number;
	return 0;
}

int account_find(struct arena *arena, int passwd, int groups, const char *user,
		 struct account *account, struct error *err)
{
	char *group = arena_strdup(arena, user);
	const char *name = strsep(&group, ":");
	if (!is_user_name(user))
		return fail(err, "'%.100s' is not a user, which is " USER_NAME_RULE, user);
	return find_user(arena, passwd, name, account, err) < 0
		       ? -1
		       : find_groups(arena, groups, group, account, err);
}

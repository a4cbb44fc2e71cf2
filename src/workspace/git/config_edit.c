#include "workspace/git/config_edit.h"

#include "base/text.h"
#include "record/redact.h"

static void add_quoted(struct buf *config, const char *text)
{
	buf_add_byte(config, '"');
	for (; *text; text++) {
		if (strchr("\"\\\n", *text))
			buf_add_byte(config, '\\');
		buf_add_byte(config, *text == '\n' ? 'n' : *text);
	}
	buf_add_byte(config, '"');
}

static void add_header(struct buf *config, const char *key, const char *subsection)
{
	buf_printf(config, "[%.*s%s", (int)strcspn(key, "."), key, subsection ? " " : "");
	if (subsection)
		add_quoted(config, subsection);
	buf_add_text(config, "]\n");
}

static void add_assignment(struct buf *config, const char *name, const char *value)
{
	buf_printf(config, "%s = ", name);
	if (text_only(value, ALPHANUMERIC "+-*/:@._~"))
		buf_add_text(config, value);
	else
		add_quoted(config, value);
}

void git_config_add(struct buf *config, const char *section, const char *subsection,
		    const char *name, const char *value)
{
	add_header(config, section, subsection);
	buf_add_byte(config, '\t');
	add_assignment(config, name, value);
	buf_add_byte(config, '\n');
}

static const char *name_of(const struct git_setting *setting)
{
	return strrchr(setting->key, '.') + 1;
}

static int compare_sections(const struct git_setting *a, const struct git_setting *b)
{
	int order = strncmp(a->key, b->key, strcspn(a->key, ".") + 1);
	if (order || !a->subsection || !b->subsection)
		return order ? order : !!a->subsection - !!b->subsection;
	return strcmp(a->subsection, b->subsection);
}

static int compare_keys(const struct git_setting *a, const struct git_setting *b)
{
	int order = compare_sections(a, b);
	return order ? order : strcmp(name_of(a), name_of(b));
}

/* previous is the setting that the text ends with, or NULL. */
static void append(struct buf *config, const struct git_setting *previous,
		   const struct git_setting *setting)
{
	if (config->len && config->data[config->len - 1] != '\n')
		buf_add_byte(config, '\n');
	if (!previous || compare_sections(previous, setting))
		add_header(config, setting->key, setting->subsection);
	buf_add_byte(config, '\t');
	add_assignment(config, name_of(setting), setting->value);
	buf_add_byte(config, '\n');
}

/* A token can stand in the user's place, so only ssh keeps a user that has no password. */
static const char *without_logins(struct arena *arena, const char *text)
{
	auto_buf struct buf plain = { 0 };
	for (const char *mark; (mark = strstr(text, "://"));) {
		const char *login = mark + strlen("://");
		const char *end = memrchr(login, '@', strcspn(login, "/ \t\n\""));
		bool is_ssh = mark - text >= 3 && text_starts(mark - 3, "ssh") && end &&
			      !memchr(login, ':', (size_t)(end - login));
		buf_add(&plain, text, (size_t)(login - text));
		text = end && !is_ssh ? end + 1 : login;
	}
	return arena_printf(arena, "%s%s", buf_text(&plain), text);
}

static bool is_credential(struct arena *arena, const struct git_setting *setting)
{
	const char *name = name_of(setting);
	return text_equal(name, "extraheader") || text_equal(name, "smtppass") ||
	       text_equal(name, "pass") ||
	       (text_starts(setting->key, "credential.") && text_equal(name, "helper") &&
		strpbrk(setting->value, "!= ")) ||
	       (text_ends(name, "proxy") && strchr(setting->value, '@')) ||
	       (!git_setting_is_inert(setting) && !text_equal(name, "signingkey") &&
		is_secret_name(name, strlen(name))) ||
	       secrets_in(arena, setting->value).len ||
	       (setting->subsection && secrets_in(arena, setting->subsection).len);
}

/* This search spares most starts the wait for cordon-parser. A value can be broken or quoted. */
static bool may_hold_credential(struct arena *arena, const char *text)
{
	static const char *const marks[] = { "extraheader", "pass", "helper",
					     "proxy",       "\\\n", "\\\r" };
	if (array_any(mark, marks, strcasestr(text, *mark)) ||
	    !text_equal(without_logins(arena, text), text) || secrets_in(arena, text).len)
		return true;
	for (const char *sign = text; (sign = strchr(sign, '=')); sign++) {
		const char *end = sign, *name;
		while (end > text && (end[-1] == ' ' || end[-1] == '\t'))
			end--;
		for (name = end; name > text && strchr(ALPHANUMERIC "-", name[-1]);)
			name--;
		if (is_secret_name(name, (size_t)(end - name)))
			return true;
	}
	return false;
}

/* Comments go too, since an old address is often kept in one. */
const char *git_config_without_credentials(struct arena *arena, const char *text, struct error *err)
{
	auto_buf struct buf config = { 0 };
	git_settings settings = { 0 };
	const struct git_setting *previous = NULL;
	if (!may_hold_credential(arena, text))
		return text;
	if (git_config_parse(arena, slice_of_text(text), &settings, err) < 0)
		return NULL;
	vec_each(setting, &settings) {
		setting->value = without_logins(arena, setting->value);
		if (setting->subsection)
			setting->subsection = without_logins(arena, setting->subsection);
		if (is_credential(arena, setting))
			continue;
		append(&config, previous, setting);
		previous = setting;
	}
	return arena_strdup(arena, buf_text(&config));
}

/* A key's values keep their order. */
static int compare_settings(const void *left, const void *right)
{
	const struct git_setting *a = left, *b = right;
	int order = compare_keys(a, b);
	return order ? order : (a->start > b->start) - (a->start < b->start);
}

struct config {
	const char *text;
	git_settings in_order, by_key;
};

static int config_read(struct arena *arena, const char *text, struct config *config,
		       struct error *err)
{
	*config = (struct config){ text };
	int status =
		*text ? git_config_parse(arena, slice_of_text(text), &config->in_order, err) : 1;
	vec_extend(arena, &config->by_key, &config->in_order);
	vec_sort(&config->by_key, compare_settings);
	return status;
}

static git_settings values_of(const git_settings *by_key, const struct git_setting *key)
{
	size_t low = 0, high = by_key->len;
	while (low < high) {
		size_t middle = low + (high - low) / 2;
		if (compare_keys(&by_key->at[middle], key) < 0)
			low = middle + 1;
		else
			high = middle;
	}
	while (high < by_key->len && compare_keys(&by_key->at[high], key) == 0)
		high++;
	return (git_settings){ high > low ? by_key->at + low : NULL, high - low };
}

static bool are_same(git_settings left, git_settings right)
{
	return left.len == right.len &&
	       !vec_any(one, &left, !text_equal(one->value, right.at[one - left.at].value));
}

/* Another address, or another remote for a branch, would send the host's next push elsewhere. */
static bool redirects_push(git_settings is, const struct config *target,
			   const struct git_setting *key)
{
	static const char *const of_remote[] = { "remote.*.url", "remote.*.pushurl",
						 "remote.*.push", "remote.*.mirror" };
	struct git_setting address = { .key = "remote.*.url", .subsection = key->subsection };
	if (array_any(name, of_remote, text_equal(key->key, *name)))
		return values_of(&target->by_key, &address).len;
	if ((!text_equal(key->key, "branch.*.remote") &&
	     !text_equal(key->key, "branch.*.pushremote")) ||
	    !vec_any(setting, &target->in_order, text_equal(setting->key, address.key)))
		return false;
	vec_each(remote, &is)
		if (!text_equal(remote->value, ".") && !text_equal(remote->value, "origin") &&
		    !vec_any(setting, &target->in_order,
			     text_equal(setting->key, key->key) &&
				     text_equal(setting->value, remote->value)))
			return true;
	return false;
}

static bool is_harmless(git_settings was, git_settings is, const struct config *target,
			const struct git_setting *key)
{
	return !vec_any(one, &was, !git_setting_is_inert(one)) &&
	       !vec_any(one, &is, !git_setting_is_inert(one)) && !redirects_push(is, target, key);
}

/* Returns where the text goes on: after the setting's line, if nothing else is on it. */
static size_t leave_out(struct buf *out, const char *text, size_t end)
{
	size_t len = out->len;
	while (len && strchr(" \t", out->data[len - 1]))
		len--;
	if (text[end] != '\n' || (len && out->data[len - 1] != '\n'))
		return end;
	buf_truncate(out, len);
	return end + 1;
}

/* A key's new values take the place of its first old one, and new keys come at the end. */
static const char *rewrite(struct arena *arena, const struct config *old,
			   const struct config *changed, const git_settings *keys)
{
	auto_buf struct buf out = { 0 };
	const struct git_setting *previous = NULL;
	size_t at = 0, header_at = 0;
	vec_each(setting, &old->in_order) {
		if (setting == old->in_order.at || setting->header != setting[-1].header)
			header_at = out.len + setting->header - MIN(at, setting->header);
		if (!values_of(keys, setting).len) {
			buf_add(&out, old->text + at, setting->end - at);
			at = setting->end;
			previous = setting;
			continue;
		}
		git_settings values = values_of(&old->by_key, setting).at->start == setting->start
					      ? values_of(&changed->by_key, setting)
					      : (git_settings){ 0 };
		buf_add(&out, old->text + at, setting->start - at);
		vec_each(value, &values) {
			buf_add_text(&out, value > values.at ? "\n\t" : "");
			add_assignment(&out, name_of(value), value->value);
			previous = setting;
		}
		at = values.len ? setting->end : leave_out(&out, old->text, setting->end);
		bool ends_section = !setting[1].key || setting[1].header != setting->header;
		if (ends_section && !(previous && previous->header == setting->header) &&
		    header_at < out.len && !strpbrk(out.data + header_at, "#;"))
			buf_truncate(&out, header_at);
	}
	buf_add_text(&out, old->text + at);
	/* A comment or an empty section may follow the last setting. */
	previous = previous && previous == &old->in_order.at[old->in_order.len - 1] &&
				   !strchr(old->text + at, '[')
			   ? previous
			   : NULL;
	vec_each(setting, &changed->in_order)
		if (values_of(keys, setting).len && !values_of(&old->by_key, setting).len) {
			append(&out, previous, setting);
			previous = setting;
		}
	return arena_strdup(arena, buf_text(&out));
}

static const char *key_text(struct arena *arena, const struct git_setting *key)
{
	return arena_printf(arena, "%.*s.%.100s%s%s", (int)strcspn(key->key, "."), key->key,
			    key->subsection ? key->subsection : "", key->subsection ? "." : "",
			    name_of(key));
}

int git_config_merge(struct arena *arena, struct config_merge *merge, struct error *err)
{
	struct config base, changed, target, compared;
	git_settings keys = { 0 }, carried = { 0 };
	int status = config_read(arena, merge->base, &base, err);
	if (status <= 0 || (status = config_read(arena, merge->changed, &changed, err)) <= 0 ||
	    (status = config_read(arena, merge->target, &target, err)) <= 0 ||
	    (status = config_read(arena, merge->compared, &compared, err)) <= 0)
		return status;
	vec_extend(arena, &keys, &base.by_key);
	vec_extend(arena, &keys, &changed.by_key);
	vec_sort(&keys, compare_settings);
	git_settings agreed = { 0 };
	vec_each(key, &keys) {
		if (key > keys.at && compare_keys(key, key - 1) == 0)
			continue;
		git_settings was = values_of(&base.by_key, key),
			     is = values_of(&changed.by_key, key),
			     theirs = values_of(&compared.by_key, key);
		if (are_same(was, is))
			continue;
		bool is_needed = !are_same(theirs, is);
		const char **refusal =
			is_needed && !are_same(theirs, was) ? &merge->conflicting_key
			: is_needed && merge->only_harmless && !is_harmless(was, is, &target, key)
				? &merge->held_key
				: NULL;
		if (refusal && !*refusal)
			*refusal = key_text(arena, key);
		if (!refusal)
			vec_push(arena, &agreed, *key);
		if (!refusal && is_needed)
			vec_push(arena, &carried, *key);
	}
	merge->carried = carried.len;
	merge->merged = rewrite(arena, &target, &changed, &carried);
	merge->new_base = merge->held_key || merge->conflicting_key
				  ? rewrite(arena, &base, &changed, &agreed)
				  : merge->changed;
	return 1;
}

/* What Kata's configuration leaves open. A setting that cannot be read never counts as sound. */
#include "programs/doctor/kata.h"

#include <dirent.h>
#include <regex.h>

#include "base/file.h"
#include "base/path.h"
#include "base/text.h"
#include "base/units.h"
#include "programs/doctor/toml.h"

#define DROP_INS "config.d"
enum {
	MAX_PATTERN_LEN = 100
};

struct section {
	const struct kata *kata;
	const char *name;
	const json_t *table;
};

static bool merge_file(const struct kata *kata, const char *path, json_t *all)
{
	auto_buf struct buf text = { 0 };
	struct error err;
	examine_writers(kata->findings, "kata-writable", path);
	if (read_file(AT_FDCWD, path, MIB, &text) < 0) {
		kata_unknown(kata, "run doctor as a user who can read it", "cannot read %s: %s",
			     path, strerror(errno));
		return false;
	}
	json_auto_t *settings = toml_parse(slice_of(&text), &err);
	if (!settings)
		kata_unknown(kata, "mend that line, or write it more plainly", "%s: %s", path,
			     err.text);
	return settings && json_object_update_recursive(all, settings) == 0;
}

/* Kata reads every file there, hidden ones too. */
static int list_drop_ins(struct arena *arena, const char *folder, string_list *names)
{
	DIR *listing = opendir(folder);
	if (!listing)
		return errno == ENOENT ? 0 : -1;
	for (const struct dirent *item; (item = readdir(listing));)
		if (!text_equal(item->d_name, ".") && !text_equal(item->d_name, ".."))
			vec_push(arena, names, arena_strdup(arena, item->d_name));
	vec_sort(names, compare_strings);
	return closedir(listing);
}

static bool read_settings(const struct kata *kata, json_t *all)
{
	struct arena *arena = kata->findings->arena;
	const char *folder = path_join(arena, path_parent(arena, kata->path), DROP_INS);
	string_list names = { 0 };
	examine_writers(kata->findings, "kata-writable", folder);
	if (!merge_file(kata, kata->path, all))
		return false;
	if (list_drop_ins(arena, folder, &names) < 0) {
		kata_unknown(kata, "run doctor as a user who can read it", "cannot read %s: %s",
			     folder, strerror(errno));
		return false;
	}
	return !vec_any(name, &names, !merge_file(kata, path_join(arena, folder, *name), all));
}

static const char *how_to_set(const struct section *section, const char *setting)
{
	return arena_printf(section->kata->findings->arena,
			    "set %s under [%s] in %s, or in the last file of " DROP_INS
			    " beside it",
			    setting, section->name, section->kata->path);
}

static void report_unknown(const struct section *section, const char *key, const char *why)
{
	kata_unknown(section->kata,
		     arena_printf(section->kata->findings->arena,
				  "state it plainly in %s, or in " DROP_INS " beside it",
				  section->kata->path),
		     "%s%s%s %s", section->name, *section->name ? "." : "", key, why);
}

/* False if it cannot be told. *value is NULL if it is unset. JSON_TRUE stands for a boolean. */
static bool get(const struct section *section, const char *key, json_type type,
		const json_t **value)
{
	*value = json_object_get(section->table, key);
	/* The Go shim takes a key in any case, and the Rust one does not. */
	json_each_member(other, ignored, section->table)
		if (strcasecmp(other, key) == 0 && !text_equal(other, key)) {
			report_unknown(section, key, "is spelt with capitals");
			return false;
		}
	if (!*value || (type == JSON_TRUE ? json_is_boolean(*value) : json_typeof(*value) == type))
		return true;
	report_unknown(section, key, "has a value of the wrong type");
	return false;
}

/* "" if it is unset, and NULL if it cannot be told. */
static const char *get_text(const struct section *section, const char *key)
{
	const json_t *value;
	return get(section, key, JSON_STRING, &value) ? json_get_text(section->table, key) : NULL;
}

static bool is_on(const struct section *section, const char *key)
{
	const json_t *value;
	return get(section, key, JSON_TRUE, &value) && json_is_true(value);
}

static bool is_unset(const struct section *section, const char *key)
{
	const char *text = get_text(section, key);
	return text && !*text;
}

static void examine_file(const struct section *section, const char *key)
{
	struct findings *findings = section->kata->findings;
	const char *path = get_text(section, key);
	if (!path || !*path)
		return;
	if (path[0] == '/')
		examine_writers(findings, "kata-writable", path);
	if (path[0] != '/' || access(path, F_OK) < 0)
		report_unknown(
			section, key,
			arena_printf(findings->arena, "names %s, which cannot be examined", path));
}

static void examine_files(const struct section *section, bool has_program)
{
	static const char *const keys[] = { "path",     "jailer_path",    "virtio_fs_daemon",
					    "kernel",   "image",          "initrd",
					    "firmware", "firmware_volume" };
	static const char built_in[] = "is unset, so the shim's own default applies";
	const json_t *extensions;
	array_each(key, keys)
		examine_file(section, *key);
	if (get(section, "guest_extension_images", JSON_ARRAY, &extensions))
		json_each(extension, extensions)
			examine_file(&(struct section){ section->kata, section->name, extension },
				     "path");
	if (has_program && is_unset(section, "path"))
		report_unknown(section, "path", built_in);
	if (is_unset(section, "kernel"))
		report_unknown(section, "kernel", built_in);
	if (is_unset(section, "image") && is_unset(section, "initrd"))
		report_unknown(section, "image", built_in);
}

/* Only where POSIX reads it as Go and Rust do. */
static bool compile_pattern(regex_t *compiled, const char *pattern)
{
	return pattern && strlen(pattern) <= MAX_PATTERN_LEN && !strstr(pattern, "(?") &&
	       (!*pattern || text_only(pattern, ALPHANUMERIC "_-.*+?|^$()[]")) &&
	       regcomp(compiled, pattern, REG_EXTENDED | REG_NOSUB) == 0;
}

/* Each entry is a pattern that may match any part of a name. */
static void examine_annotations(const struct section *section)
{
	static const char *const choices[] = {
		"path",  "jailer_path", "virtio_fs_daemon", "virtio_fs_extra_args", "kernel",
		"image", "initrd",      "firmware",         "firmware_volume",      "kernel_params"
	};
	struct findings *findings = section->kata->findings;
	string_list open = { 0 };
	const json_t *patterns;
	if (!get(section, "enable_annotations", JSON_ARRAY, &patterns))
		return;
	json_each(pattern, patterns) {
		regex_t compiled;
		if (!compile_pattern(&compiled, json_string_value(pattern))) {
			report_unknown(section, "enable_annotations",
				       "has a pattern that cordon does not read");
			continue;
		}
		array_each(choice, choices)
			if (regexec(&compiled, *choice, 0, NULL, 0) == 0)
				list_add_once(findings->arena, &open, *choice);
		regfree(&compiled);
	}
	if (open.len)
		finding_add(findings, "kata-annotations",
			    how_to_set(section, "enable_annotations = []"),
			    "%s: a container's annotations may choose %s", section->kata->runtime,
			    text_list(findings->arena, &open, ""));
}

static void report_no_filter(const struct section *section, const char *setting)
{
	finding_add(section->kata->findings, "kata-seccomp", how_to_set(section, setting),
		    "%s: the hypervisor runs without a seccomp filter", section->kata->runtime);
}

static void examine_filter_switch(const struct section *section)
{
	if (is_on(section, "disable_seccomp"))
		report_no_filter(section, "disable_seccomp = false");
}

static void examine_qemu(const struct section *section)
{
	const char *key = section->kata->is_rust ? "seccomp_sandbox" : "seccompsandbox";
	const char *value = get_text(section, key);
	if (value && !text_equal(value, "on") && !text_starts(value, "on,"))
		report_no_filter(section, arena_printf(section->kata->findings->arena,
						       "%s = \"on,obsolete=deny,spawn=deny,"
						       "resourcecontrol=deny\"",
						       key));
}

static void examine_firecracker(const struct section *section)
{
	const struct kata *kata = section->kata;
	if (is_unset(section, "jailer_path"))
		finding_add(kata->findings, "kata-jailer",
			    how_to_set(section, "jailer_path to Firecracker's jailer"),
			    "%s: Firecracker runs without its jailer", kata->runtime);
	/* The Go shim never switches this one's filter off. */
	if (kata->is_rust)
		examine_filter_switch(section);
}

static void examine_hypervisor(const struct kata *kata, const char *kind, const json_t *table)
{
	struct section section = { kata, arena_printf(kata->findings->arena, "hypervisor.%s", kind),
				   table };
	bool is_in_shim = text_equal(kind, "dragonball");
	if (text_equal(kind, "qemu"))
		examine_qemu(&section);
	else if (text_equal(kind, "firecracker"))
		examine_firecracker(&section);
	else if (is_in_shim || text_equal(kind, "clh") || text_equal(kind, "cloud-hypervisor"))
		examine_filter_switch(&section);
	else
		kata_unknown(kata, "use QEMU, Cloud Hypervisor, Firecracker or Dragonball",
			     "cordon does not know how %s is confined", section.name);
	examine_files(&section, !is_in_shim);
	examine_annotations(&section);
	if (*json_get_text(table, "path") == '/')
		examine_vmm(kata->findings, kind, json_get_text(table, "path"));
}

bool examine_kata(struct findings *findings, const struct trial *trial)
{
	struct kata kata = { findings, trial->runtime };
	json_auto_t *all = json_object();
	struct section top = { &kata, "", all }, runtime = { &kata, "runtime" };
	const json_t *hypervisors;
	if (!kata_locate(&kata, trial))
		return false;
	if (!kata.path || !read_settings(&kata, all))
		return true;
	if (get(&top, "runtime", JSON_OBJECT, &runtime.table) &&
	    is_on(&runtime, "disable_guest_seccomp"))
		finding_add(findings, "kata-guest-seccomp",
			    how_to_set(&runtime, "disable_guest_seccomp = false"),
			    "%s: the engine's seccomp profile is not applied in the guest",
			    kata.runtime);
	if (!get(&top, "hypervisor", JSON_OBJECT, &hypervisors))
		return true;
	if (!json_object_size(hypervisors))
		report_unknown(&top, "hypervisor", "is unset");
	/* Of several, the Go shim takes any one. */
	json_each_member(kind, table, hypervisors)
		examine_hypervisor(&kata, kind, table);
	return true;
}

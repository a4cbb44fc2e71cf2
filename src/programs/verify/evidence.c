#include "programs/verify/evidence.h"

#include <sodium.h>
#include <sys/utsname.h>

#include "base/path.h"
#include "base/text.h"
#include "base/tree.h"
#include "base/units.h"
#include "programs/verify/dry_run.h"
#include "runtime/runtime.h"

enum {
	EVIDENCE_VERSION = 1,
	MOST_KEPT = 256,
	MOST_NAMED = 3
};

/* Takes over value. */
static json_t *hash_of(json_t *value)
{
	uint8_t hash[crypto_hash_sha256_BYTES];
	char text[2 * sizeof hash + 1];
	auto_free char *dumped = must_have(json_dumps(value, JSON_COMPACT | JSON_ENCODE_ANY));
	json_decref(value);
	crypto_hash_sha256(hash, (const uint8_t *)dumped, strlen(dumped));
	return json_text(sodium_bin2hex(text, sizeof text, hash, sizeof hash));
}

static json_t *content_of(const char *path)
{
	auto_buf struct buf text = { 0 };
	read_file(AT_FDCWD, path, 64 * KIB, &text);
	return json_text(buf_text(&text));
}

/* A program that is missing refuses the launch, with a better message than could be given here. */
static json_t *program_digest(struct arena *arena, const struct store *store, const char *path)
{
	struct error ignored;
	auto_close int file = path ? open_regular(AT_FDCWD, path, 0) : -1;
	return json_text(file < 0 ? NULL : known_digest(arena, store, file, &ignored));
}

static json_t *describe_cordon(struct arena *arena, const struct store *store)
{
	static const char *const helpers[] = { "cordon-init",   "cordon-egress", "cordon-broker",
					       "cordon-bridge", "cordon-parser", "cordon-attest" };
	json_t *parts = json_pack("[soo]", CORDON_VERSION,
				  program_digest(arena, store, cordon_program_path(arena)),
				  program_digest(arena, store, "/proc/self/exe"));
	array_each(name, helpers) {
		struct program program = { .fd = -1 };
		struct error ignored;
		json_push(parts, program_digest(arena, store,
						program_open(arena, *name, &program, &ignored) < 0
							? NULL
							: program.path));
		close_fd(&program.fd);
	}
	return parts;
}

static json_t *describe_runtime(struct arena *arena, const struct store *store,
				const struct policy *policy)
{
	const struct runtime *runtime = runtime_of(policy);
	string_list programs = runtime_list_programs(arena, runtime);
	json_t *parts = json_pack("[s]", policy->runtime);
	vec_each(path, &programs)
		json_push(parts, program_digest(arena, store, *path));
	if (runtime->add_fingerprint)
		runtime->add_fingerprint(arena, parts);
	if (policy->host)
		json_push(parts, fingerprint_of_host(arena, store, policy));
	return parts;
}

static json_t *take_key(json_t *object, const char *key)
{
	json_t *value = json_incref(json_object_get(object, key));
	json_object_del(object, key);
	return value ? value : json_null();
}

static json_t *hash_parts(struct arena *arena, const struct store *store,
			  const struct policy *policy)
{
	struct utsname host = { 0 };
	json_t *shown = policy_to_json(policy), *workspace = json_object_get(shown, "workspace");
	uname(&host);
	if (policy->workspace.path && text_equal(policy->workspace.path, policy->workspace.at))
		json_object_del(workspace, "at");
	json_object_del(workspace, "path");
	json_object_del(shown, "runtime");
	/* Its default differs between commands, and a failure of `verify` must hold for `mcp`. */
	if (!policy->limits.timeout.stated)
		json_object_del(json_object_get(shown, "limits"), "timeout");
	/* Nothing weaker may enforce a stated limit, even one with the default's value. */
	json_put(shown, "stated",
		 json_pack("[bb]", policy->limits.memory.stated, policy->limits.cpus.stated));
	json_t *image = take_key(shown, "image"), *model = take_key(shown, "model");
	return json_pack(
		"{sososososososo}", "host",
		hash_of(json_pack("[ooIs*]", content_of("/etc/machine-id"),
				  json_text(host.nodename), (json_int_t)geteuid(), policy->host)),
		"kernel",
		hash_of(json_pack("[oooo]", json_text(host.release), json_text(host.version),
				  json_text(host.machine), content_of("/proc/cmdline"))),
		"cordon", hash_of(describe_cordon(arena, store)), "runtime",
		hash_of(describe_runtime(arena, store, policy)), "image", hash_of(image), "model",
		hash_of(model), "policy", hash_of(shown));
}

json_t *evidence_begin(struct arena *arena, const struct store *store, const struct policy *policy,
		       struct error *err)
{
	struct utsname host = { 0 };
	json_t *parts = hash_parts(arena, store, policy);
	uname(&host);
	json_t *evidence = json_pack(
		"{sisbsososssosossssss s[]s[]s[]}", "v", EVIDENCE_VERSION, "passed", false,
		"fingerprint", hash_of(json_incref(parts)), "parts", parts, "time",
		format_moment(wall_clock_ms()).text, "host", json_text(host.nodename), "kernel",
		json_text(host.release), "cordon", CORDON_VERSION, "tier", tier_names[policy->tier],
		"runtime", policy->runtime, "probes", "grants", "skipped");
	if (!evidence)
		error_format(err, 0, "cannot take the fingerprint");
	else
		json_put(evidence, "policy_file", json_text(policy->file));
	return evidence;
}

string_list evidence_faults(struct arena *arena, const json_t *evidence)
{
	string_list faults = { 0 };
	json_each(entry, json_object_get(evidence, "probes"))
		if (!text_equal(json_get_text(entry, "result"), "blocked"))
			list_printf(arena, &faults, "%s is %s (%s)", json_get_text(entry, "name"),
				    json_get_text(entry, "result"), json_get_text(entry, "detail"));
	json_each(entry, json_object_get(evidence, "grants"))
		if (!json_get_bool(entry, "works"))
			list_printf(arena, &faults, "%s does not work (%s)",
				    json_get_text(entry, "name"), json_get_text(entry, "detail"));
	return faults;
}

bool evidence_has_reached(const json_t *evidence)
{
	json_each(entry, json_object_get(evidence, "probes"))
		if (text_equal(json_get_text(entry, "result"), "reached"))
			return true;
	return false;
}

const char *evidence_name_faults(struct arena *arena, const json_t *evidence)
{
	string_list faults = evidence_faults(arena, evidence);
	auto_buf struct buf text = { 0 };
	for (size_t i = 0; i < faults.len && i < MOST_NAMED; i++)
		buf_printf(&text, "%s%s", i ? ", " : "", faults.at[i]);
	if (faults.len > MOST_NAMED)
		buf_printf(&text, ", and %zu more", faults.len - MOST_NAMED);
	return arena_strdup(arena, buf_text(&text));
}

static void drop_oldest(struct arena *arena, int folder)
{
	string_list names = { 0 };
	const char *oldest = NULL;
	time_t stored_at = 0;
	struct stat st;
	list_folder(arena, folder, ".", &names);
	vec_each(name, &names) {
		if (fstatat(folder, *name, &st, 0) == 0 && (!oldest || st.st_mtime < stored_at)) {
			oldest = *name;
			stored_at = st.st_mtime;
		}
	}
	if (oldest && names.len >= MOST_KEPT)
		unlinkat(folder, oldest, 0);
}

int evidence_store(const struct store *store, const char *kind, json_t *evidence, struct error *err)
{
	auto_arena struct arena arena = { 0 };
	auto_close int folder = make_dirs_beneath(store->fd, kind, 0700);
	json_put(evidence, "passed", json_boolean(!evidence_faults(&arena, evidence).len));
	drop_oldest(&arena, folder);
	if (folder < 0 ||
	    json_write_file(folder,
			    arena_printf(&arena, "%s.json", json_get_text(evidence, "fingerprint")),
			    evidence) < 0)
		return fail_errno(err, "cannot store the dry run's outcome in %s", store->path);
	return 0;
}

json_t *evidence_read(struct arena *arena, const struct store *store, const char *kind,
		      const char *name)
{
	json_auto_t *evidence = json_read_file(store->fd, path_join(arena, kind, name));
	bool is_valid = json_get_int(evidence, "v") == EVIDENCE_VERSION &&
			json_array_size(json_object_get(evidence, "probes")) &&
			json_get_bool(evidence, "passed") == !evidence_faults(arena, evidence).len;
	return is_valid ? json_incref(evidence) : NULL;
}

/* Of two that are equally near, one for the same file is the better guess, and then the newer. */
static bool is_likelier(const json_t *wanted, const json_t *candidate, const json_t *best)
{
	const char *file = json_get_text(wanted, "policy_file");
	int by_file = text_equal(json_get_text(candidate, "policy_file"), file) -
		      text_equal(json_get_text(best, "policy_file"), file);
	return (by_file ? by_file
			: strcmp(json_get_text(candidate, "time"), json_get_text(best, "time"))) >
	       0;
}

static void consider(struct arena *arena, const json_t *wanted, json_t *candidate,
		     struct found_evidence *found)
{
	string_list changed = { 0 };
	json_each_member(part, hash, json_object_get(wanted, "parts"))
		if (!json_equal(hash, json_object_get(json_object_get(candidate, "parts"), part)))
			vec_push(arena, &changed, arena_strdup(arena, part));
	bool wins_a_tie = is_likelier(wanted, candidate, found->evidence);
	if (candidate && (!found->evidence || changed.len < found->changed.len + wins_a_tie)) {
		json_decref(found->evidence);
		found->evidence = json_incref(candidate);
		found->changed = changed;
	}
	json_decref(candidate);
}

int evidence_find(struct arena *arena, const struct store *store, const char *kind,
		  const struct policy *policy, struct found_evidence *found, struct error *err)
{
	json_auto_t *wanted = evidence_begin(arena, store, policy, err);
	string_list names = { 0 };
	*found = (struct found_evidence){ .fingerprint = arena_strdup(
						  arena, json_get_text(wanted, "fingerprint")) };
	if (!wanted)
		return -1;
	consider(arena, wanted,
		 evidence_read(arena, store, kind,
			       arena_printf(arena, "%s.json", found->fingerprint)),
		 found);
	if (!found->evidence)
		list_folder(arena, store->fd, kind, &names);
	vec_each(name, &names)
		consider(arena, wanted, evidence_read(arena, store, kind, *name), found);
	return 0;
}

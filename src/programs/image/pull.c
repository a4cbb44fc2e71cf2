/* `cordon image pull`. skopeo fetches, and all that it brings is checked here by digest. */
#include <dirent.h>

#include "base/path.h"
#include "base/text.h"
#include "base/tool.h"
#include "programs/image/commands.h"
#include "programs/image/progress.h"
#include "programs/image/reference.h"
#include "programs/image/trust/signatures.h"

#define DEFAULT_REGISTRY "docker.io/"
enum {
	SILENCE_TIMEOUT_MS = 120000
};

struct pull {
	struct draft draft;
	struct reference source;
	const char *scratch;
	bool is_unverified;
	unsigned downloads;
	uint64_t timeout_ms;
	int64_t deadline;
};

struct download {
	int dir;
	struct progress progress;
	uint64_t bytes;
	int64_t grown_at;
};

static struct tool skopeo(const struct pull *pull)
{
	struct arena *arena = pull->draft.arena;
	int64_t left = pull->deadline - steady_clock_ms();
	struct tool tool = { .folder = pull->scratch, .timeout_ms = left > 0 ? left : 1 };
	const char *logins = arena_printf(arena, "/run/containers/%u/auth.json", getuid());
	/* Without a session it looks there, and gives up if root has closed that folder. */
	if (!path_from_env("XDG_RUNTIME_DIR") && access(logins, F_OK) < 0 && errno == EACCES)
		list_printf(arena, &tool.env, "XDG_RUNTIME_DIR=%s", pull->scratch);
	tool_add(arena, &tool, "skopeo", "--tmpdir", pull->scratch);
	return tool;
}

static bool is_late(const struct pull *pull)
{
	return steady_clock_ms() >= pull->deadline;
}

static const char *reference_to(const struct pull *pull, const char *tag_or_digest)
{
	return arena_printf(pull->draft.arena, REGISTRY_TRANSPORT "%s%c%s", pull->source.repository,
			    is_digest(tag_or_digest) ? '@' : ':', tag_or_digest);
}

static json_t *fetch_document(const void *from, const char *tag_or_digest, struct buf *bytes,
			      struct error *err)
{
	const struct pull *pull = from;
	struct tool tool = skopeo(pull);
	tool_add(pull->draft.arena, &tool, "inspect", "--raw", reference_to(pull, tag_or_digest),
		 pull->is_unverified ? "--tls-verify=false" : NULL);
	if (tool.timeout_ms > SILENCE_TIMEOUT_MS)
		tool.timeout_ms = SILENCE_TIMEOUT_MS;
	if (tool_capture(tool, LARGEST_DOCUMENT, bytes, err) < 0)
		return NULL;
	struct digest found = digest_of(slice_of(bytes));
	if (is_digest(tag_or_digest) && !text_equal(found.text, tag_or_digest))
		return fail_null(err, "the registry answered for %s with %s", tag_or_digest,
				 found.text);
	json_t *document = json_parse(slice_of(bytes));
	if (!document)
		error_format(err, 0, "the registry's answer is not JSON");
	return document;
}

static json_t *fetch_listed(const struct pull *pull, const json_t *entry, struct buf *bytes,
			    struct error *err)
{
	const char *digest = json_get_text(entry, "digest");
	if (is_digest(digest))
		return fetch_document(pull, digest, bytes, err);
	return fail_null(err, "'%.100s' is not a SHA-256 digest", digest);
}

static int add_size(const json_t *descriptor, uint64_t most, uint64_t *total, struct error *err)
{
	uint64_t size = (uint64_t)json_get_int(descriptor, "size");
	if (json_array_size(json_object_get(descriptor, "urls")))
		return fail(err,
			    "a part of it is kept outside the registry, which is not supported");
	if (size > most - *total)
		return fail(err, "the download is over %s", format_size(most).text);
	*total += size;
	return 0;
}

/* skopeo reads a blob to its end, however long, before it checks it. */
static int watch_download(void *user, struct error *err)
{
	struct download *download = user;
	DIR *folder = opendir(fd_path(download->dir).text);
	uint64_t bytes = 0;
	struct stat st;
	if (!folder)
		return fail_errno(err, "cannot follow the download");
	for (const struct dirent *entry; (entry = readdir(folder));)
		if (fstatat(download->dir, entry->d_name, &st, AT_SYMLINK_NOFOLLOW) == 0 &&
		    S_ISREG(st.st_mode))
			bytes += (uint64_t)st.st_size;
	closedir(folder);
	progress_show(&download->progress, bytes);
	if (bytes != download->bytes)
		download->grown_at = steady_clock_ms();
	download->bytes = bytes;
	if (steady_clock_ms() - download->grown_at > SILENCE_TIMEOUT_MS)
		return fail(err, "the registry has sent nothing for %s",
			    format_duration(SILENCE_TIMEOUT_MS).text);
	return bytes > download->progress.total + 2 * LARGEST_DOCUMENT
		       ? fail(err, "the registry sends more than the manifest lists")
		       : 0;
}

static int put_document(int dir, struct slice bytes, struct error *err)
{
	struct digest digest = digest_of(bytes);
	return replace_file(dir, digest_hex(&digest), bytes.ptr, bytes.len) < 0
		       ? fail_errno(err, "cannot write to the image store")
		       : 0;
}

/* Returns a new folder that holds the manifest and its blobs, each under its hex name. */
static int download(struct pull *pull, const json_t *manifest, struct slice bytes, uint64_t most,
		    struct error *err)
{
	struct arena *arena = pull->draft.arena;
	const char *name = arena_printf(arena, "download-%u", pull->downloads++);
	struct digest digest = digest_of(bytes);
	struct download download = { .progress.doing = "downloading",
				     .grown_at = steady_clock_ms() };
	struct tool tool = skopeo(pull);
	if (!json_array_size(json_object_get(manifest, "layers")))
		return fail(err, "%s is not the manifest of an OCI or Docker v2 image",
			    digest.text);
	if (add_size(json_object_get(manifest, "config"), most, &download.progress.total, err) < 0)
		return -1;
	json_each(layer, json_object_get(manifest, "layers"))
		if (add_size(layer, most, &download.progress.total, err) < 0)
			return -1;
	auto_close int dir = download.dir = make_dirs_beneath(pull->draft.scratch, name, 0700);
	if (dir < 0)
		return fail_errno(err, "cannot write to the image store");
	tool.output = STDERR_FILENO;
	tool.watch = watch_download;
	tool.user = &download;
	tool_add(arena, &tool, "copy", "--quiet", "--preserve-digests", "--remove-signatures",
		 reference_to(pull, digest.text), arena_printf(arena, "dir:%s", name),
		 pull->is_unverified ? "--src-tls-verify=false" : NULL);
	int status = tool_run(&tool, err);
	progress_end(&download.progress);
	return status < 0 || put_document(dir, bytes, err) < 0 ? -1 : take_fd(&dir);
}

static int fetch_image(struct pull *pull, struct error *err)
{
	auto_buf struct buf bytes = { 0 };
	struct draft *draft = &pull->draft;
	json_auto_t *document = oci_find_manifest(
		draft, fetch_document, pull,
		pull->source.pinned.text[0] ? pull->source.pinned.text : pull->source.tag, &bytes,
		err);
	if (!document)
		return -1;
	struct digest manifest = digest_of(slice_of(&bytes));
	if (draft_is_stored(draft, &manifest)) {
		draft->manifest = manifest;
		return 0;
	}
	auto_close int dir = download(pull, document, slice_of(&bytes),
				      draft->max_size ? draft->max_size : LARGEST_IMAGE, err);
	return dir < 0 ? -1
		       : oci_take_image(draft, &(struct oci_source){ dir, true }, manifest.text,
					err);
}

static int fetch_signatures_in(struct pull *pull, const json_t *manifest, struct slice bytes,
			       struct error *err)
{
	struct digest digest = digest_of(bytes);
	bool has_any = false;
	json_each(layer, json_object_get(manifest, "layers"))
		has_any |= is_signature_layer(manifest, layer);
	if (!has_any)
		return 0;
	auto_close int dir =
		download(pull, manifest, bytes, MOST_SIGNATURES * LARGEST_SIGNATURE, err);
	return dir < 0 ? -1
		       : signatures_take(&pull->draft, &(struct oci_source){ dir, true },
					 digest.text, err);
}

static bool means_absent(const struct error *err)
{
	return strstr(err->text, "manifest unknown") || strstr(err->text, "StatusCode: 404") ||
	       strstr(err->text, "404 (Not Found)") || strstr(err->text, ": not found");
}

static void fetch_signatures_at(struct pull *pull, const char *tag)
{
	auto_buf struct buf bytes = { 0 };
	struct error err;
	json_auto_t *document = fetch_document(pull, tag, &bytes, &err);
	const json_t *entries = json_object_get(document, "manifests");
	if (document ? fetch_signatures_in(pull, document, slice_of(&bytes), &err) < 0
		     : !means_absent(&err))
		say("cannot fetch the signatures at %s: %s", tag, err.text);
	for (size_t i = 0;
	     i < json_array_size(entries) && i < MOST_TAKEN_SIGNATURES && !is_late(pull); i++) {
		buf_truncate(&bytes, 0);
		json_auto_t *manifest =
			fetch_listed(pull, json_array_get(entries, i), &bytes, &err);
		if (!manifest || fetch_signatures_in(pull, manifest, slice_of(&bytes), &err) < 0)
			say("cannot fetch a signature at %s: %s", tag, err.text);
	}
}

static void fetch_signatures_of(struct pull *pull, const char *digest)
{
	const char *tag =
		arena_printf(pull->draft.arena, "sha256-%s", digest + strlen(DIGEST_PREFIX));
	fetch_signatures_at(pull, arena_printf(pull->draft.arena, "%s.sig", tag));
	fetch_signatures_at(pull, tag);
}

static void pull_close(struct pull *pull)
{
	draft_close(&pull->draft);
}

/* With digest, that gets the image's. Without, it is printed. */
static int pull_image(const struct invocation *call, const struct store *store, const char *word,
		      struct digest *digest, struct error *err)
{
	AUTO(pull_close) struct pull pull = { NO_DRAFT, .timeout_ms = TOOL_TIMEOUT_MS };
	struct draft *draft = &pull.draft;
	const char *timeout = call->values[OPTION_PULL_TIMEOUT];
	if (timeout && parse_duration(timeout, &pull.timeout_ms, err) < 0)
		return fail_within(err, "--timeout");
	pull.deadline = steady_clock_ms() + (int64_t)pull.timeout_ms;
	if (reference_parse(call->arena, word, &pull.source, err) < 0 ||
	    open_draft_for(call, store, draft, err) < 0)
		return -1;
	pull.is_unverified = call->values[OPTION_NO_TLS_VERIFY];
	pull.scratch = path_join(call->arena, draft->path, DRAFT_SCRATCH);
	/* A tag beside a digest is not looked up, so it is not recorded. */
	draft->name = pull.source.pinned.text[0]
			      ? pull.source.repository
			      : arena_printf(call->arena, "%s:%s", pull.source.repository,
					     pull.source.tag);
	if (fetch_image(&pull, err) < 0) {
		if (err->code == ETIMEDOUT && is_late(&pull))
			error_format(err, 0, "it took over %s; --timeout allows more",
				     format_duration(pull.timeout_ms).text);
		return fail_within(err, "cannot pull %s", draft->name);
	}
	vec_each(index, &draft->indexes)
		fetch_signatures_of(&pull, *index);
	fetch_signatures_of(&pull, draft->manifest.text);
	if (draft_commit(draft, err) < 0)
		return fail_within(err, "cannot pull %s", draft->name);
	if (digest)
		digest_parse(draft->indexes.len ? draft->indexes.at[0] : draft->manifest.text,
			     digest);
	else
		print_stored(call, draft);
	return 0;
}

int image_pull(const struct invocation *call, const struct store *store, struct error *err)
{
	return pull_image(call, store, call->words.at[0], NULL, err);
}

/* Docker's short names: "debian" is "docker.io/library/debian:latest". */
static const char *full_name(struct arena *arena, const char *name)
{
	size_t first = strcspn(name, "/");
	bool has_host =
		name[first] && (strcspn(name, ".:") < first || text_starts(name, "localhost/"));
	if (text_starts(name, DEFAULT_REGISTRY))
		name += strlen(DEFAULT_REGISTRY);
	else if (has_host)
		return arena_printf(arena, "%s%s", name,
				    strchr(path_name(name), ':') ? "" : ":latest");
	return arena_printf(arena, DEFAULT_REGISTRY "%s%s%s", strchr(name, '/') ? "" : "library/",
			    name, strchr(name, ':') ? "" : ":latest");
}

int image_obtain(const struct invocation *call, const struct store *store, const char *reference,
		 struct digest *digest, struct error *err)
{
	json_auto_t *names = image_names(store);
	const char *pinned = is_digest(reference) ? reference : strchrnul(reference, '@');
	const char *wanted = full_name(call->arena, reference);
	struct digest manifest;
	pinned += *pinned == '@';
	json_each_member(name, named, names)
		if (!strchr(reference, '@') && !is_digest(reference) && json_is_string(named) &&
		    (!*pinned || text_equal(name, reference)) &&
		    text_equal(full_name(call->arena, name), wanted))
			pinned = json_string_value(named);
	if (digest_parse(pinned, digest) &&
	    image_resolve(call->arena, store, pinned, &manifest, err) == 0)
		return 0;
	if (is_digest(reference))
		return -1;
	say("pulling %s", reference);
	return pull_image(call, store, wanted, digest, err);
}

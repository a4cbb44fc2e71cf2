#include "rootfs/admit.h"

#include <spawn.h>
#include <sys/wait.h>

#include "base/file.h"
#include "base/programs.h"
#include "base/text.h"
#include "base/tree.h"
#include "rootfs/seal.h"

enum {
	MOST_NAMED = 3
};

enum severity severity_named(const char *word)
{
	for (int i = 0; severity_names[i]; i++)
		if (strcasecmp(word, severity_names[i]) == 0)
			return (enum severity)i;
	return SEVERITY_UNKNOWN;
}

/* In another program, since loading libcrypto would slow every start. It answers on stdout. */
static int ask_cordon_image(struct arena *arena, const string_list *argv, struct buf *answer,
			    struct error *err)
{
	struct program program;
	posix_spawn_file_actions_t actions;
	int ends[2], status = -1;
	pid_t pid;
	if (program_open(arena, argv->at[0], &program, err) < 0)
		return -1;
	close(program.fd);
	if (pipe2(ends, O_CLOEXEC) < 0)
		return fail_errno(err, "cannot make a pipe");
	auto_close int output = ends[0];
	posix_spawn_file_actions_init(&actions);
	posix_spawn_file_actions_adddup2(&actions, ends[1], STDOUT_FILENO);
	errno = posix_spawn(&pid, program.path, &actions, NULL, (char **)argv->at, environ);
	int cause = errno;
	posix_spawn_file_actions_destroy(&actions);
	close_fd(&ends[1]);
	if (cause)
		return fail(err, "cannot start %s: %s", program.path, strerror(cause));
	read_all(output, MIB, answer);
	close_fd(&output);
	if (waitpid(pid, &status, 0) == pid && status == 0)
		return 0;
	return fail(err, "%s", answer->len ? answer->data : "cordon-image failed");
}

int image_sweep(struct arena *arena, const struct store *store, struct error *err)
{
	auto_buf struct buf answer = { 0 };
	string_list drafts = { 0 }, argv = { 0 };
	list_folder(arena, store->fd, IMAGES_FOLDER "/" IMAGE_DRAFTS, &drafts);
	vec_push(arena, &argv, "cordon-image");
	vec_push(arena, &argv, SWEEP_WORD);
	return drafts.len || faccessat(store->fd, PARTS_IN_DOUBT, F_OK, 0) == 0
		       ? ask_cordon_image(arena, &argv, &answer, err)
		       : 0;
}

/* A folder of version 1 has no true owners, but its layers do. */
static int unpack_anew(struct arena *arena, const struct store *store, struct image *image,
		       struct error *err)
{
	auto_buf struct buf answer = { 0 };
	const char *named = arena_strdup(arena, image->named.text);
	string_list argv = { 0 };
	vec_push(arena, &argv, "cordon-image");
	vec_push(arena, &argv, UNPACK_WORD);
	vec_push(arena, &argv, named);
	if (ask_cordon_image(arena, &argv, &answer, err) < 0)
		return fail_within(err, "cannot unpack the image %s with its owners", named);
	image_close(image);
	if (image_open(arena, store, named, image, err) < 0)
		return -1;
	return image->parts.len ? 0 : fail(err, "the image %s has no layers", named);
}

static int check_signature(struct arena *arena, const struct policy *policy,
			   const struct image *image, json_t *facts, struct error *err)
{
	auto_buf struct buf answer = { 0 };
	string_list argv = { 0 };
	vec_push(arena, &argv, "cordon-image");
	vec_push(arena, &argv, CHECK_SIGNATURE_WORD);
	vec_push(arena, &argv, image->named.text);
	vec_extend(arena, &argv, &policy->image.keys);
	if (ask_cordon_image(arena, &argv, &answer, err) < 0)
		return -1;
	json_t *signer = json_parse(slice_of(&answer));
	if (!signer)
		return fail(err, "the check of its signature gave no answer");
	json_put(facts, "signed_by", signer);
	return 0;
}

static int check_findings(const json_t *findings, int least, struct error *err)
{
	auto_buf struct buf named = { 0 };
	size_t count = 0;
	json_each(finding, findings) {
		enum severity severity = severity_named(json_get_text(finding, "severity"));
		if ((int)severity < least)
			continue;
		if (count++ < MOST_NAMED)
			buf_printf(&named, "%s%.100s in %.100s (%s)", named.len ? ", " : "",
				   json_get_text(finding, "id"), json_get_text(finding, "package"),
				   severity_names[severity]);
	}
	if (!count)
		return 0;
	return fail(err, "its scan has %zu finding%s rated %s or worse: %s%s", count,
		    count == 1 ? "" : "s", severity_names[least], named.data,
		    count > MOST_NAMED ? ", ..." : "");
}

static int check_scan(const struct policy *policy, const struct image *image, json_t *facts,
		      struct error *err)
{
	json_auto_t *scan = json_read_file(image->dir, IMAGE_SCAN);
	int64_t built, now = wall_clock_ms(), longest = (int64_t)policy->image.max_scan_age.value;
	if (!scan && errno == ENOENT)
		return fail(err, "it has no scan; run `cordon image scan %s`", image->named.text);
	const json_t *findings = json_object_get(scan, "findings");
	if (json_get_int(scan, "v") != IMAGE_STORE_VERSION ||
	    !text_equal(json_get_text(scan, "digest"), image->digest.text) ||
	    !json_is_array(findings) ||
	    parse_moment(json_get_text(scan, "database_date"), &built, err) < 0)
		return fail(
			err,
			"its scan is damaged, or is of another image; run `cordon image scan %s`",
			image->named.text);
	if (now - built > longest || built - now > longest)
		return fail(
			err,
			"its scan is stale: the database of %s is not within %s of now "
			"(image.max_scan_age); update the database, and run `cordon image scan %s`",
			format_moment(built).text, format_duration((uint64_t)longest).text,
			image->named.text);
	if (check_findings(findings, policy->image.fail_on, err) < 0)
		return -1;
	json_object_del(scan, "findings");
	json_put(facts, "scan", json_incref(scan));
	return 0;
}

int image_admit(struct arena *arena, const struct store *store, const struct policy *policy,
		struct image *image, json_t **facts, struct error *err)
{
	*facts = NULL;
	if (!policy->image.digest)
		return policy->image.keys.len || policy->image.fail_on != SEVERITY_UNSTATED
			       ? fail(err, "image.keys and image.fail_on are about an image, and "
					   "there is none; give image.digest or --image")
			       : 0;
	if (image_open(arena, store, policy->image.digest, image, err) < 0 ||
	    (policy->image.writable && !image->parts.len &&
	     unpack_anew(arena, store, image, err) < 0) ||
	    seal_check(image, false, err) < 0)
		return -1;
	json_auto_t *found = json_pack("{sssssnsn}", "digest", image->named.text, "manifest",
				       image->digest.text, "signed_by", "scan");
	if (policy->image.keys.len && check_signature(arena, policy, image, found, err) < 0)
		return fail_within(err, "image.keys refuses the image %s", image->named.text);
	if (policy->image.fail_on != SEVERITY_UNSTATED && check_scan(policy, image, found, err) < 0)
		return fail_within(err, "image.fail_on refuses the image %s", image->named.text);
	*facts = json_incref(found);
	return 0;
}

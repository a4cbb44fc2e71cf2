/* From a Dockerfile to a stored image. */
#include "base/path.h"
#include "base/text.h"
#include "programs/image/dockerfile/dockerfile.h"
#include "programs/image/oci.h"
#include "record/variables.h"
#include "wire/instruction.h"

#define LARGEST_DOCKERFILE MIB
enum {
	MOST_BASES = 64
};

static void building_close(struct building *building)
{
	buildah_end(building);
	vec_each(base, &building->bases)
		image_close(base);
	draft_close(&building->draft);
	launching_close(&building->launching);
}

/* A RUN has no workspace and no mounts: the context reaches it only as the Dockerfile says. */
static int read_policy(struct building *building, struct error *err)
{
	struct policy *policy = &building->launching.policy;
	building->launching.request.is_gateway = true;
	if (setup_read_policy(building->call, &building->launching, err) < 0 ||
	    setup_narrow(building->call, &building->launching, err) < 0)
		return -1;
	if (policy->host)
		return fail(err, "a Dockerfile's RUN cannot be on another machine; build under a "
				 "policy without `host`, and the image is sent at its first use");
	if (policy->runtime_traits->works_on_copies)
		return fail(err,
			    "a Dockerfile's RUN cannot have %s; build with --tier gvisor --runtime "
			    "runsc, "
			    "and run the image in the microVM",
			    policy->runtime);
	building->base_policy = *policy;
	policy->image.digest = policy->workspace.path = policy->cwd = NULL;
	policy->image.keys = (string_list){ 0 };
	policy->image.fail_on = SEVERITY_UNSTATED;
	policy->workspace.mode = WORKSPACE_EMPTY;
	policy->workspace.at = "/workspace";
	policy->mounts = (mount_list){ 0 };
	policy->cwd = "/";
	return 0;
}

static int give_file(struct building *building, const char *path, const char *name,
		     struct error *err)
{
	auto_buf struct buf text = { 0 };
	if (read_file(AT_FDCWD, path, LARGEST_DOCKERFILE, &text) < 0)
		return errno == EFBIG ? fail(err, "%s is over %s", path,
					     format_size(LARGEST_DOCKERFILE).text)
				      : fail_errno(err, "cannot read %s", path);
	return buildah_give(building->work, name, slice_of(&text)) < 0
		       ? fail_errno(err, "cannot write in %s", building->cache.path)
		       : 0;
}

static int make_words(struct building *building, const struct recipe *recipe, string_list *words,
		      struct error *err)
{
	static const char *const first[] = { "build",
					     "--format=docker",
					     "--layers",
					     "--pull-never",
					     "--isolation=oci",
					     "--network=host",
					     "--http-proxy=false",
					     "--identity-label=false",
					     "--force-rm",
					     "--runtime=" BUILD_WORK "/runtime",
					     "--signature-policy=" BUILD_WORK "/distrust.json",
					     "--file=" BUILD_WORK "/Dockerfile" };
	struct arena *arena = building->arena;
	const char *ignored = arena_printf(arena, "%s.dockerignore", recipe->file);
	array_each(word, first)
		vec_push(arena, words, *word);
	list_printf(arena, words, "--runtime-flag=%s", &RUN_WORD[2]);
	if (recipe->target)
		list_printf(arena, words, "--target=%s", recipe->target);
	vec_each(argument, &recipe->arguments) {
		if (!strchr(*argument, '=') || **argument == '=')
			return fail(err, "--build-arg takes NAME=VALUE, which '%s' is not",
				    *argument);
		list_printf(arena, words, "--build-arg=%s", *argument);
	}
	if (give_file(building, recipe->file, "Dockerfile", err) < 0)
		return -1;
	struct stat st;
	if (lstat(ignored, &st) < 0 || !S_ISREG(st.st_mode))
		return 0;
	vec_push(arena, words, "--ignorefile=" BUILD_WORK "/ignored");
	return give_file(building, ignored, "ignored", err);
}

static int explain(const struct building *building, struct error *err)
{
	json_auto_t *start = audit_first_event(&building->buildah.run);
	json_int_t hidden = json_get_int(json_object_get(start, "protections"), "hidden");
	if (hidden && strstr(err->text, "no such file"))
		error_append(err,
			     "the context lacks %lld hidden file%s; `cordon explain path` says why "
			     "one is, and workspace.show lets it in",
			     hidden, hidden == 1 ? "" : "s");
	return -1;
}

/* Returns 0, the status of a RUN that failed, or -1. */
static int run_buildah(struct building *building, const struct recipe *recipe, struct error *err)
{
	string_list flags = { 0 }, given = { 0 };
	if (make_words(building, recipe, &flags, err) < 0 || bases_forget(building, err) < 0)
		return -1;
	for (;;) {
		string_list words = { 0 };
		vec_extend(building->arena, &words, &flags);
		vec_push(building->arena, &words, BUILD_CONTEXT);
		building->id = (struct digest){ 0 };
		int status = buildah_call(building, words, err);
		if (building->status) {
			*err = building->failure;
			error_prefix(err, "a RUN failed");
			return building->status;
		}
		if (status <= 0 || status == EXIT_LIMIT)
			return status;
		const char *missing = bases_find_missing(building->arena, err->text);
		if (!missing || list_has(&given, missing))
			return explain(building, err);
		if (given.len == MOST_BASES)
			return fail(err, "a Dockerfile may name at most %d images", MOST_BASES);
		vec_push(building->arena, &given, missing);
		if (bases_add(building, missing, &flags, err) < 0)
			return fail_within(err, "its base %s", missing);
	}
}

/* A base's layer keeps the blob that it came with. Returns 1 if it is one, 0, or -1. */
static int borrow(struct building *building, struct layer *layer, struct error *err)
{
	vec_each(base, &building->bases) {
		layer_list layers = { 0 };
		if (layers_read(building->arena, base->manifest, base->config, &layers, err) < 0)
			return -1;
		vec_each(own, &layers) {
			if (text_equal(own->content.text, layer->content.text)) {
				*layer = *own;
				return draft_borrow_layer(&building->draft, base, layer, err) < 0
					       ? -1
					       : 1;
			}
		}
	}
	return 0;
}

static int take_layer(struct building *building, int folder, struct layer *layer, struct error *err)
{
	struct blob found;
	int is_borrowed = borrow(building, layer, err);
	if (is_borrowed)
		return is_borrowed;
	auto_close int file = open_regular(folder, digest_hex(&layer->blob.digest), O_NOFOLLOW);
	return file < 0 ? fail_errno(err, "cannot read a layer that buildah has made")
			: draft_add_file(&building->draft, file, false, &layer->blob, &found, err);
}

static const char *spelt_in_json(struct arena *arena, const json_t *value)
{
	auto_free char *text = must_have(json_dumps(value, JSON_ENCODE_ANY));
	return arena_strndup(arena, text + 1, strlen(text) - 2);
}

/* The history has the value of each ARG that a RUN saw. */
static int check_config(struct building *building, const json_t *config, struct error *err)
{
	struct arena *arena = building->arena;
	const char *all = spelt_in_json(arena, config);
	string_list secrets = policy_secrets(arena, &building->launching.policy);
	vec_each(secret, &secrets) {
		int len = (int)strcspn(*secret, "=");
		json_auto_t *value = json_text(*secret + len + 1);
		if (strstr(all, spelt_in_json(arena, value)))
			return fail(err,
				    "the image's settings or history would hold the value of %.*s; "
				    "each RUN has that variable, with no ARG or ENV",
				    len, *secret);
	}
	return 0;
}

static int take_image(struct building *building, const struct digest *id, struct error *err)
{
	struct draft *draft = &building->draft;
	auto_buf struct buf bytes = { 0 };
	layer_list layers = { 0 };
	struct blob blob;
	if (buildah_do(building, err, "push", "--quiet", "--disable-compression",
		       "--signature-policy=" BUILD_WORK "/policy.json", digest_hex(id),
		       "dir:" BUILD_WORK "/image") < 0)
		return -1;
	/* Nothing can swap a file for a link once it has ended. */
	started_finish(&building->buildah);
	auto_close int folder = open_beneath(building->work, "image", O_PATH | O_DIRECTORY);
	json_auto_t *manifest = json_read_file(folder, "manifest.json");
	json_auto_t *config = oci_load(&(struct oci_source){ folder }, id->text, &bytes, err);
	if (!config || oci_check_platform(config, err) < 0 ||
	    check_config(building, config, err) < 0 ||
	    layers_read(building->arena, manifest, config, &layers, err) < 0)
		return -1;
	vec_each(layer, &layers)
		if (take_layer(building, folder, layer, err) < 0)
			return -1;
	draft->max_size = LARGEST_IMAGE;
	if (draft_unpack(draft, &layers, err) < 0 ||
	    draft_add_bytes(draft, slice_of(&bytes), &blob, err) < 0)
		return -1;
	return draft_finish_with(draft, &blob, &layers, err);
}

static bool is_stored(struct building *building, const char *digest, const struct digest *id)
{
	AUTO(image_close) struct image image = NO_IMAGE;
	struct error ignored;
	if (image_open(building->arena, building->draft.store, digest, &image, &ignored) < 0)
		return false;
	building->draft.manifest = image.digest;
	return text_equal(json_get_text(json_object_get(image.manifest, "config"), "digest"),
			  id->text);
}

static int store_image(struct building *building, struct error *err)
{
	struct draft *draft = &building->draft;
	struct digest id = building->id;
	if (!id.text[0])
		return fail(err, "buildah named no image");
	json_t *stored = json_object_get(building->cache.note, "stored");
	if (!is_stored(building, json_get_text(stored, id.text), &id) &&
	    take_image(building, &id, err) < 0)
		return -1;
	started_finish(&building->buildah);
	json_put(stored, id.text, json_text(draft->manifest.text));
	if (cache_note(building, "stored", json_incref(stored), err) < 0)
		return -1;
	json_t *fields = json_pack("{sss[]}", "digest", draft->manifest.text, "bases");
	vec_each(base, &building->bases)
		json_push(json_object_get(fields, "bases"), json_text(base->digest.text));
	return result_amend(&building->buildah.run, "image.build", fields, err) < 0
		       ? -1
		       : draft_commit(draft, err);
}

int dockerfile_build(const struct invocation *call, const struct store *store,
		     const struct recipe *recipe, struct digest *digest, struct error *err)
{
	AUTO(building_close)
	struct building building = { call,
				     call->arena,
				     .launching = NO_LAUNCHING,
				     .draft = NO_DRAFT,
				     .cache = { .all = -1, .context = -1, .bases = -1, .own = -1 },
				     .work = -1,
				     .listener = -1,
				     .buildah = NO_STARTED };
	if (read_policy(&building, err) < 0 ||
	    open_draft_for(call, store, &building.draft, err) < 0)
		return -1;
	building.draft.name = recipe->label;
	int status = buildah_start(&building, recipe, err);
	status = status ? status : run_buildah(&building, recipe, err);
	status = status ? status : store_image(&building, err);
	*digest = building.draft.manifest;
	if (status)
		error_prefix(err, "%s made no image", recipe->file);
	if (status && building.buildah.run.dir >= 0)
		return setup_record_failure(&building.buildah, status, err->text);
	return status;
}

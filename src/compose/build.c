/* A service's `build`. */
#include "base/path.h"
#include "base/text.h"
#include "compose/reader.h"

#define NO_GRANT "a build gets only its context and setup.allow"

static void read_context(struct reader *reader, const struct node *node)
{
	const char *text = word_of(reader, node), *path = host_path_of(reader, node, text);
	if (text && (strstr(text, "://") || text_starts(text, "git@")))
		refuse(reader, node, "a context must be a folder; fetch it first");
	else if (path)
		reader->service->build.context = path;
}

static void read_dockerfile(struct reader *reader, const struct node *node)
{
	struct build *build = &reader->service->build;
	const char *text = word_of(reader, node);
	if (host_path_of(reader, node, text))
		build->dockerfile = path_clean(reader->arena, build->context, text);
}

static void read_arguments(struct reader *reader, const struct node *node)
{
	read_variables(reader, node, &reader->service->build.arguments);
}

static void read_target(struct reader *reader, const struct node *node)
{
	reader->service->build.target = word_of(reader, node);
}

static const struct field build_fields[] = {
	{ "context", read_context }, /* before dockerfile, which starts from it */
	{ "dockerfile", read_dockerfile },
	{ "args", read_arguments },
	{ "target", read_target },
	{ "cache_from" },
	{ "cache_to" },
	{ "labels" },
	{ "tags" },
	{ "platforms", .notice = "the image is built only for this machine's processor" },
	{ "no_cache", .notice = "only `image prepare --no-cache` builds again",
	  .harmless = "false" },
	{ "pull", .notice = "a base image that is stored is not pulled again",
	  .harmless = "false" },
	{ "shm_size", .notice = "limits.tmp bounds a build's shared memory" },
	{ "ulimits", .notice = "they are not applied" },
	{ "network", .refusal = NO_GRANT, .harmless = "default" },
	{ "privileged", .refusal = NO_GRANT, .harmless = "false" },
	{ "additional_contexts", .refusal = NO_GRANT },
	{ "entitlements", .refusal = NO_GRANT },
	{ "extra_hosts", .refusal = NO_GRANT },
	{ "secrets", .refusal = NO_GRANT },
	{ "ssh", .refusal = NO_GRANT },
	{ "dockerfile_inline", .refusal = "it is not supported; put it in a file" },
	{ 0 }
};

void read_build(struct reader *reader, const struct node *node)
{
	struct build *build = &reader->service->build;
	*build = (struct build){ .place = node, .context = reader->folder };
	if (node->kind == NODE_TEXT)
		read_context(reader, node);
	else
		read_fields(reader, node, build_fields);
	if (!build->dockerfile)
		build->dockerfile = path_join(reader->arena, build->context, "Dockerfile");
	reader->key = "build";
	if (!path_within(build->context, build->dockerfile) &&
	    !path_within(reader->folder, build->dockerfile))
		refuse(reader, node, "%s is outside both the context and the file's folder",
		       build->dockerfile);
}

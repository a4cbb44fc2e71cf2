#include "credentials/placeholders.h"

#include "base/file.h"
#include "base/path.h"
#include "base/text.h"
#include "base/units.h"
#include "policy/decide.h"
#include "wire/broker.h"

#define AUTHORITY CORDON_FOLDER "/ca.pem"
#define BUNDLE CORDON_FOLDER "/ca-bundle.pem"
#define WGET_SETTINGS CORDON_FOLDER "/wgetrc"
#define GOOGLE_ACCOUNT CORDON_FOLDER "/google.json"
#define GOOGLE_SUBJECT CORDON_FOLDER "/placeholder"

static void add_all(struct arena *arena, string_list *env, const char *names, const char *value)
{
	for (char *rest = arena_strdup(arena, names); rest;)
		vec_push(arena, env, arena_printf(arena, "%s=%s", strsep(&rest, " "), value));
}

static void add_model_variables(struct arena *arena, int provider,
				const struct credential_description *credential, string_list *env)
{
	const char *url = arena_printf(arena, "http://127.0.0.1:%d", MODEL_PORT),
		   *v1 = arena_printf(arena, "%s/v1", url);
	if (provider == PROVIDER_ANTHROPIC) {
		add_all(arena, env, "ANTHROPIC_BASE_URL", url);
		add_all(arena, env, "ANTHROPIC_API_KEY", PLACEHOLDER);
	} else if (provider == PROVIDER_BEDROCK) {
		add_all(arena, env, "ANTHROPIC_BEDROCK_BASE_URL AWS_ENDPOINT_URL_BEDROCK_RUNTIME",
			url);
		add_all(arena, env, "ANTHROPIC_BEDROCK_MANTLE_BASE_URL",
			arena_printf(arena, "%s" MANTLE_PREFIX "/anthropic", url));
		add_all(arena, env, "AWS_BEDROCK_BASE_URL",
			arena_printf(arena, "%s" MANTLE_PREFIX "/openai/v1", url));
		add_all(arena, env, "AWS_ACCESS_KEY_ID AWS_SECRET_ACCESS_KEY", PLACEHOLDER);
		add_all(arena, env, "AWS_REGION AWS_DEFAULT_REGION", credential->region);
		add_all(arena, env, "AWS_EC2_METADATA_DISABLED", "true");
		add_all(arena, env, "CLAUDE_CODE_USE_BEDROCK CLAUDE_CODE_SKIP_BEDROCK_AUTH", "1");
	} else if (provider == PROVIDER_VERTEX) {
		add_all(arena, env, "ANTHROPIC_VERTEX_BASE_URL", v1);
		add_all(arena, env, "CLOUD_ML_REGION", credential->region);
		add_all(arena, env, "ANTHROPIC_VERTEX_PROJECT_ID GOOGLE_CLOUD_PROJECT",
			credential->project);
		add_all(arena, env, "GOOGLE_APPLICATION_CREDENTIALS", GOOGLE_ACCOUNT);
		add_all(arena, env, "CLAUDE_CODE_USE_VERTEX CLAUDE_CODE_SKIP_VERTEX_AUTH", "1");
	} else if (provider == PROVIDER_OPENAI) {
		add_all(arena, env, "OPENAI_BASE_URL", v1);
		add_all(arena, env, "OPENAI_API_KEY", PLACEHOLDER);
	}
}

string_list broker_variables(struct arena *arena, const struct policy *policy,
			     const credential_list *credentials)
{
	string_list env = { 0 };
	bool has_tls = false;
	add_model_variables(arena, policy->model.provider, credentials->at, &env);
	vec_each(service, &policy->services) {
		has_tls |= service->url.is_tls;
		if (service->env)
			add_all(arena, &env, service->env, PLACEHOLDER);
	}
	if (has_tls) {
		add_all(arena, &env,
			"SSL_CERT_FILE CURL_CA_BUNDLE GIT_SSL_CAINFO REQUESTS_CA_BUNDLE "
			"AWS_CA_BUNDLE CARGO_HTTP_CAINFO",
			BUNDLE);
		add_all(arena, &env, "SYSTEM_WGETRC", WGET_SETTINGS);
		add_all(arena, &env, "NODE_EXTRA_CA_CERTS", AUTHORITY);
	}
	return env;
}

/* The image's own roots if there is one, since its operator may have chosen them. */
static void add_system_roots(int image_root, struct buf *out)
{
	static const char *const bundles[] = { "/etc/ssl/certs/ca-certificates.crt",
					       "/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem",
					       "/etc/ssl/cert.pem" };
	array_each(path, bundles) {
		auto_close int file =
			image_root >= 0 ? open_beneath(image_root, *path + 1, O_RDONLY | O_NONBLOCK)
					: open_regular(AT_FDCWD, *path, 0);
		if (file >= 0 && read_all(file, 4 * MIB, out) == 0 && out->len)
			return;
		buf_truncate(out, 0);
	}
}

void broker_add_files(struct arena *arena, const struct policy *policy, const char *authority,
		      int image_root, generated_list *files)
{
	auto_buf struct buf roots = { 0 };
	if (*authority) {
		add_system_roots(image_root, &roots);
		vec_push(arena, files, (struct generated){ AUTHORITY, authority });
		vec_push(arena, files,
			 (struct generated){ WGET_SETTINGS, "ca_certificate = " AUTHORITY "\n" });
		vec_push(arena, files,
			 (struct generated){ BUNDLE, arena_printf(arena, "%s%s", authority,
								  buf_text(&roots)) });
	}
	if (policy->model.provider != PROVIDER_VERTEX)
		return;
	/* Of Google's kinds of credential, only this one can say where its token comes from in
	 * every SDK. */
	vec_push(arena, files, (struct generated){ GOOGLE_SUBJECT, PLACEHOLDER });
	vec_push(
		arena, files,
		(struct generated){
			GOOGLE_ACCOUNT,
			arena_printf(
				arena,
				"{\"type\": \"external_account\", \"audience\": \"cordon\", "
				"\"subject_token_type\": \"urn:ietf:params:oauth:token-type:jwt\", "
				"\"token_url\": \"http://127.0.0.1:%d" PLACEHOLDER_TOKEN_PATH "\", "
				"\"credential_source\": {\"file\": \"" GOOGLE_SUBJECT "\"}}\n",
				MODEL_PORT) });
}

void broker_add_git_settings(const struct policy *policy, struct buf *config)
{
	vec_each(service, &policy->services) {
		const struct url *url = &service->url;
		struct authority_text host = authority_format(&url->host, 0);
		int origin_len = (int)(strchrnul(strstr(url->text, "//") + 2, '/') - url->text);
		if (!service->is_git)
			continue;
		buf_printf(config, "[url \"%.*s%s\"]\n", origin_len, url->text, url->path);
		buf_printf(config, "\tinsteadOf = git@%s:%s\n", host.text, url->path + 1);
		buf_printf(config, "\tinsteadOf = git@%s:%s\n", host.text, url->path);
		buf_printf(config, "\tinsteadOf = ssh://git@%s%s\n", host.text, url->path);
		buf_printf(config, "\tinsteadOf = ssh://git@%s:22%s\n", host.text, url->path);
	}
}

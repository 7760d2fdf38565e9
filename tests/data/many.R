# Writes many.json: limma's moderated tests, and p.adjust.
#     Rscript many.R
set.seed(1)
X <- cbind(1, rep(0:1, 4), round(rnorm(8), 2))
moderated <- function(sd, gaps = FALSE) {
  Y <- matrix(round(rnorm(40 * 8, sd = sd), 3), 40)
  if (gaps) {
    Y[sample(length(Y), 30)] <- NA
    Y[1, ] <- c(1, 4, 2, rep(NA, 5))
    Y[2, ] <- 0
    Y[3, ] <- NA
  }
  fit <- suppressWarnings(limma::eBayes(limma::lmFit(Y, X)))
  list(Y = t(Y), tvalue = fit$t, pvalue = fit$p.value, s2 = fit$s2.post, df = fit$df.total,
       df_prior = fit$df.prior, f = rowSums(fit$t * 0) + limma::topTable(fit, 2:3, Inf, sort.by = "none")$F)
}
cases <- list(
  spread = moderated(exp(rnorm(40, sd = 0.5))), wide = moderated(exp(rnorm(40, sd = 2))),
  gaps = moderated(exp(rnorm(40, sd = 0.5)), TRUE)
)
repeat if (is.infinite((cases$infinite <- moderated(1))$df_prior)) break

p <- c(round(runif(20)^4, 4), NA, 1, 0, 0.01, 0.01)
methods <- c(bh = "BH", by = "BY", holm = "holm", bonferroni = "bonferroni")
adjusted <- lapply(methods, function(m) list(all = p.adjust(p, m), n100 = p.adjust(p, m, 100)))
answers <- list(X = X, moderated = cases, p = p, adjusted = adjusted)
writeLines(jsonlite::toJSON(answers, auto_unbox = TRUE, digits = 12, na = "null"), "many.json")

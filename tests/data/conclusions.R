# Writes conclusions.json. Run it in this folder, with car, emmeans, lmtest, sandwich, limma and jsonlite.
suppressMessages({library(car); library(emmeans); library(lmtest); library(sandwich); library(limma)})
emm_options(cov.keep = character(0), msg.interaction = FALSE, msg.nesting = FALSE)
rows <- function(table, columns) unname(as.matrix(as.data.frame(table)[columns]))
terms_of <- function(table) table[setdiff(rownames(table), c("(Intercept)", "Residuals", "<none>")), ]

formulas <- c(
  "mpg ~ factor(cyl) * factor(am) + wt", "mpg ~ factor(cyl) * wt + log(hp)",
  "mpg ~ ordered(cyl) * factor(am) + poly(hp, 2) + offset(qsec / 10)",
  "mpg ~ factor(cyl) * factor(gear)", "mpg ~ factor(cyl) + wt + I(2 * wt) + hp"
)
cars <- transform(mtcars, size = 1 + seq_along(mpg) %% 4)
cars$wt[7] <- NA
case <- function(formula, weighted) {
  if (grepl("I(2", formula, fixed = TRUE)) cars <- na.omit(cars)  # car needs that beside aliasing.
  cars$w <- if (weighted) cars$size else 1
  model <- lm(as.formula(formula), cars, weights = w)
  full <- !anyNA(coef(model))
  old <- options(contrasts = c("contr.sum", "contr.poly"))
  summed <- lm(as.formula(formula), cars, weights = w)
  options(old)
  means <- emmeans(model, "cyl", data = cars[rownames(model$model), ], nesting = NULL)
  pairs_by <- function(adjust) rows(summary(pairs(means, adjust = adjust), infer = TRUE), c("estimate", "SE", "p.value", "lower.CL"))
  dropped <- terms_of(drop1(model, test = "F"))
  robust <- full && !weighted
  Filter(Negate(is.null), list(
    formula = formula, weighted = weighted,
    type2 = rows(terms_of(suppressMessages(Anova(model))), c(2, 1, 3, 4)),
    type3 = if (full) rows(terms_of(Anova(summed, type = 3)), c(2, 1, 3, 4)),
    robust2 = if (robust) rows(terms_of(suppressMessages(Anova(model, white.adjust = "hc1"))), 1:3),
    robust3 = if (robust) rows(terms_of(suppressMessages(Anova(summed, type = 3, white.adjust = "hc1"))), 1:3),
    drop1 = rows(dropped, c(1, 2, 5, 6)),
    means = rows(summary(means), c("emmean", "SE", "lower.CL")),
    tukey = if (full) pairs_by("tukey"), holm = if (full) pairs_by("holm"),
    vif = if (full) unname(as.matrix(suppressMessages(vif(model)))[, 1]),
    dfbetas = if (full) unname(dfbetas(model)[1:4, ]), dffits = unname(dffits(model)[1:4]),
    loo = unname(rstandard(model, type = "predictive")[1:4])
  ))
}
answers <- list(cases = c(lapply(formulas, case, FALSE), lapply(formulas[1:2], case, TRUE)))

model <- lm(mpg ~ factor(cyl) * factor(am) + wt, cars)
answers$means_by <- rows(summary(emmeans(model, "cyl", by = "am")), c("emmean", "SE"))
answers$pairs_by <- rows(summary(pairs(emmeans(model, "cyl", by = "am"))), c("estimate", "p.value"))
model <- lm(mpg ~ wt + hp, cars)
answers$delta <- unlist(deltaMethod(model, "wt / hp")[1:2], use.names = FALSE)
tests <- list(bptest(model), dwtest(model, exact = FALSE, alternative = "two.sided"))
answers$checks <- t(sapply(tests, function(test) unname(c(test$statistic, test$p.value))))

several <- lm(cbind(mpg, qsec, hp) ~ factor(cyl) * wt + am, cars)
for (test in c("Pillai", "Wilks", "Hotelling-Lawley", "Roy")) {
  answers$manova[[test]] <- rows(terms_of(anova(several, test = test)), 1:6)
}
second <- Anova(several)
answers$manova2 <- unname(sapply(second$SSP, function(H) sum(diag(solve(H + second$SSPE, H)))))

chosen <- function(...) attr(terms(step(..., trace = 0)), "term.labels")
answers$backward <- chosen(lm(mpg ~ ., mtcars))
answers$both <- chosen(lm(mpg ~ 1, mtcars), ~ (wt + hp + qsec + factor(cyl))^2)
answers$bic <- chosen(lm(mpg ~ wt * hp + drat, mtcars, weights = carb), ~ . + qsec * am, k = log(32))

curve <- nls(rate ~ Vm * conc / (K + conc), Puromycin, c(Vm = 200, K = 0.05), subset = state == "treated",
             control = nls.control(tol = 1e-8))
answers$nls <- unname(coef(summary(curve))[, 1:2])

# Counts of seat-belt casualties stand in for genes: their variance follows their mean.
counts <- log(matrix(c(Seatbelts[, 1:4], Seatbelts[, 7]), ncol = 6, byrow = TRUE))
for (size in c(160, 20, 5)) {
  fit <- eBayes(lmFit(counts[seq(1, 160, length.out = size), ], cbind(1, rep(0:1, 3))), trend = TRUE)
  answers$trend[[as.character(size)]] <- list(
    df = fit$df.prior, prior = sqrt(fit$s2.prior), pvalue = fit$p.value[, 2]
  )
}
tied <- pmax(abs(1:160 - 80) - 40, 0) * sign(1:160 - 80)
answers$tied_trend <- eBayes(`$<-`(lmFit(counts, cbind(1, rep(0:1, 3))), "Amean", tied), trend = TRUE)$p.value[, 2]

jsonlite::write_json(answers, "conclusions.json", digits = NA, auto_unbox = TRUE, na = "null")

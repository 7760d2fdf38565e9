# Writes inference.json: Rscript inference.R > inference.json
# Needs the packages car, sandwich and jsonlite.
set.seed(3)
n <- 40
d <- data.frame(x1 = round(rnorm(n, 50, 10), 1), x2 = round(rexp(n), 2), g = sample(7, n, TRUE))
d$x3 <- round(d$x1 / 20 + rnorm(n), 2)
d$y <- round(2 + 0.1 * d$x1 - d$x2 + rnorm(n) * (0.5 + d$x2), 2)
d$w <- sample(c(0.5, 1, 4), n, TRUE)
new <- data.frame(x1 = c(30, 55, 90), x2 = c(0, 1, 5), x3 = c(1, 3, 2), w = c(1, 2, 0.25))
A <- rbind(c(0, 1, 0, -1), c(0, 0, 1, 2))
b <- c(0.1, -0.5)

joint <- function(m, A, b, ...) {
  test <- car::linearHypothesis(m, A, b, ...)
  c(test$F[2], test$`Pr(>F)`[2])
}

answers <- function(weights, new_weights) {
  m <- lm(y ~ x1 + x2 + x3, d, weights = weights)
  covs <- sapply(c("HC0", "HC1", "HC2", "HC3"), \(k) sandwich::vcovHC(m, k), simplify = FALSE)
  covs$clusters <- sandwich::vcovCL(m, d$g, type = "HC1")
  covs$classical <- vcov(m)
  # A beta = b, solved for the coefficients of x1 and x2.
  under <- lm(y ~ I(x1 - 2 * x2 + x3) + offset(0.1 * x1 - 0.5 * x2), d, weights = weights)
  list(
    coef = coef(m), cov = covs,
    f_test = lapply(covs, \(v) joint(m, A, b, vcov. = v)),
    overall = lapply(covs, \(v) joint(m, diag(4)[-1, ], rep(0, 3), vcov. = v)),
    confidence = predict(m, new, interval = "confidence", level = 0.9)[, -1],
    prediction = predict(m, new, interval = "prediction", level = 0.9, weights = new_weights)[, -1],
    leverage = hatvalues(m), standardized = rstandard(m), studentized = rstudent(m),
    cooks_distance = cooks.distance(m), vif = car::vif(m),
    lr = 2 * c(logLik(m) - logLik(under)),
    under = list(table = coef(summary(under)), sigma = sigma(under), aic = AIC(under))
  )
}

power <- sapply(c("two.sided", "one.sided"), simplify = FALSE, \(side) {
  power.t.test(n = 8, delta = c(-0.5, 0, 1, 3), sd = 1.5, alternative = side, strict = TRUE)$power
})
cat(jsonlite::toJSON(list(
  data = as.list(d), new = as.list(new), A = A, b = b, power = power,
  plain = answers(rep(1, n), 1), weighted = answers(d$w, new$w)
), digits = I(15), auto_unbox = TRUE), "\n")
